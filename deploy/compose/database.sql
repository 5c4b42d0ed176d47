-- The sidecar owns its database, and is no superuser. PostgreSQL's image runs this once.
\getenv password DATABASE_PASSWORD
CREATE ROLE sidecar LOGIN PASSWORD :'password';
CREATE DATABASE sidecar OWNER sidecar;

-- Grafana runs any SQL that a viewer sends, so its role may read one view and nothing else.
-- Run this in the sidecar's database after `sidecar migrate`, with psql's --set ON_ERROR_STOP=1,
-- then: \password sidecar_grafana
-- It takes a user who may create roles and owns the view, or a superuser. It does all or nothing,
-- and running it again is harmless.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolcreaterole)) THEN
        RAISE EXCEPTION '% may not create roles: run this as a user with CREATEROLE', current_user;
    END IF;
    -- Without the option, GRANT only warns.
    IF NOT has_table_privilege('flagged_answers', 'SELECT WITH GRANT OPTION') THEN
        RAISE EXCEPTION '% may not share the view flagged_answers: run this as a member of the role that owns it', current_user;
    END IF;
    IF to_regrole('sidecar_grafana') IS NULL THEN
        CREATE ROLE sidecar_grafana LOGIN CONNECTION LIMIT 10;
    END IF;
    ALTER ROLE sidecar_grafana SET statement_timeout = '10s';
    GRANT SELECT ON flagged_answers TO sidecar_grafana;
END
$$;

-- Grafana runs any SQL that a viewer sends, so its role may read one view and nothing else.
-- Run this in the sidecar's database after `sidecar migrate`, then: \password sidecar_grafana
-- Running it again is harmless.
DO $$
BEGIN
    CREATE ROLE sidecar_grafana LOGIN CONNECTION LIMIT 10;
EXCEPTION WHEN duplicate_object THEN NULL;
END
$$;
ALTER ROLE sidecar_grafana SET statement_timeout = '10s';
GRANT SELECT ON flagged_answers TO sidecar_grafana;

#!/bin/sh
# Writes .env beside this script, with new secrets. An existing one is kept, since the volumes
# remember its passwords.
set -eu
cd "$(dirname "$0")"
if [ ! -e .env ]; then
    umask 077
    {
        echo "COMPOSE_PROFILES=cpu"
        for name in SIDECAR_TOKEN FEEDBACK_TOKEN GRAFANA_ADMIN_PASSWORD \
            DATABASE_PASSWORD GRAFANA_DATABASE_PASSWORD POSTGRES_ADMIN_PASSWORD; do
            echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
        done
    } >.env
fi
echo "The token for the review pages and Grafana's admin password are in $PWD/.env"

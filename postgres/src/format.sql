-- From format 1 to format 2.

-- Release 1 checks the format only when it connects. Each of its claims, renewals and commits updates
-- one of these two tables, and later releases set redrive.format in every transaction that does.
CREATE OR REPLACE FUNCTION $schema.redrive_refuse_release_1() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'this store now has a newer format than this program writes; upgrade redrive';
END $$;

CREATE TRIGGER redrive_refuse_release_1 BEFORE UPDATE ON $schema.redrive_lease
    WHEN (coalesce(current_setting('redrive.format', true), '') = '')
    EXECUTE FUNCTION $schema.redrive_refuse_release_1();

CREATE TRIGGER redrive_refuse_release_1 BEFORE UPDATE ON $schema.redrive_store
    WHEN (coalesce(current_setting('redrive.format', true), '') = '')
    EXECUTE FUNCTION $schema.redrive_refuse_release_1();

-- At most one row, which counts only while its version is the epoch in redrive_store.
CREATE TABLE $schema.redrive_roster (version bigint PRIMARY KEY, checksum integer NOT NULL, body bytea NOT NULL);

-- A row for each member's lease, so that no renewal waits for another.
CREATE TABLE $schema.redrive_nodes (member bigint PRIMARY KEY, expires timestamptz NOT NULL);

-- What nodes tell each other. They send again what a crash loses.
CREATE UNLOGGED TABLE $schema.redrive_packets (
    recipient bigint NOT NULL,
    posted timestamptz NOT NULL DEFAULT clock_timestamp(),
    body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX ON $schema.redrive_packets (recipient, posted);

-- Messages from the application's own transactions, until an engine moves them to their inboxes.
CREATE TABLE $schema.redrive_outbox (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sent timestamptz NOT NULL DEFAULT clock_timestamp(),
    problem text,
    body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- No quoted text below holds the schema's name, which could end the quote.
SET LOCAL search_path = $schema, pg_temp;

CREATE OR REPLACE FUNCTION $schema.redrive_send(message bytea) RETURNS void LANGUAGE plpgsql
SET search_path FROM CURRENT AS $$
BEGIN
    IF substr(message, 1, 32) IS DISTINCT FROM sha256(substr(message, 33)) OR message IS NULL THEN
        RAISE 'these bytes are not a message; pass what redrive::postgres::encode gave, unchanged, as bytea'
        USING ERRCODE = 'invalid_parameter_value';
    END IF;
    INSERT INTO redrive_outbox (body) VALUES (substr(message, 33));
END
$$;

-- Whoever may use the store's rows may use the new tables in the same ways.
DO $$
DECLARE
    held record;
BEGIN
    FOR held IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_catalog.pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'redrive_rows'::regclass
    LOOP
        EXECUTE format(
            'GRANT %s ON redrive_roster, redrive_nodes, redrive_packets, redrive_outbox TO %s',
            held.privilege_type, held.role
        );
    END LOOP;
END
$$;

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

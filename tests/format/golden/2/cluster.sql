SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA redrive;
CREATE FUNCTION redrive.redrive_refuse_release_1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE 'this store now has a newer format than this program writes; upgrade redrive';
END $$;
CREATE FUNCTION redrive.redrive_send(message bytea) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'redrive', 'pg_temp'
    AS $$
BEGIN
    IF substr(message, 1, 32) IS DISTINCT FROM sha256(substr(message, 33)) OR message IS NULL THEN
        RAISE 'these bytes are not a message; pass what redrive::postgres::encode gave, unchanged, as bytea'
        USING ERRCODE = 'invalid_parameter_value';
    END IF;
    INSERT INTO redrive_outbox (body) VALUES (substr(message, 33));
END
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE redrive.redrive_events (
    log_offset bigint NOT NULL,
    stream bigint NOT NULL,
    sequence bigint NOT NULL,
    size integer NOT NULL,
    checksum integer NOT NULL,
    kind bytea NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE redrive.redrive_lease (
    holder text,
    expires timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL
);
CREATE TABLE redrive.redrive_nodes (
    member bigint NOT NULL,
    expires timestamp with time zone NOT NULL
);
CREATE TABLE redrive.redrive_outbox (
    number bigint NOT NULL,
    sent timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    problem text,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');
ALTER TABLE redrive.redrive_outbox ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME redrive.redrive_outbox_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE UNLOGGED TABLE redrive.redrive_packets (
    recipient bigint NOT NULL,
    posted timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');
CREATE TABLE redrive.redrive_roster (
    version bigint NOT NULL,
    checksum integer NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE redrive.redrive_rows (
    size integer NOT NULL,
    checksum integer NOT NULL,
    key bytea NOT NULL,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');
CREATE TABLE redrive.redrive_store (
    format bigint NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    last_offset bigint DEFAULT 0 NOT NULL,
    last_stream bigint DEFAULT 0 NOT NULL,
    visits bigint DEFAULT 0 NOT NULL
);
CREATE TABLE redrive.redrive_streams (
    stream bigint NOT NULL,
    marks integer NOT NULL,
    size integer NOT NULL,
    checksum integer NOT NULL,
    key bytea NOT NULL,
    body bytea NOT NULL
)
WITH (fillfactor='70');
CREATE TABLE redrive.redrive_tags (
    log_offset bigint NOT NULL,
    tag bytea NOT NULL
);
COPY redrive.redrive_events (log_offset, stream, sequence, size, checksum, kind, body) FROM stdin;
2	5	1	13	1650631887	\\x017362736600	\\x0101047261726501610102379ab5e5da80f5b1060000010222220103616c6c00
\.
COPY redrive.redrive_lease (holder, expires) FROM stdin;
\N	-infinity
\.
COPY redrive.redrive_nodes (member, expires) FROM stdin;
67	2026-12-30 06:29:01.578645+00
1	2026-12-30 06:29:01.901526+00
\.
COPY redrive.redrive_outbox (number, sent, problem, body) FROM stdin;
2	2026-12-30 06:29:00.212034+00	\N	\\x010104726172650161000001065b31302c305d00000000
\.
COPY redrive.redrive_packets (recipient, posted, body) FROM stdin;
\.
COPY redrive.redrive_roster (version, checksum, body) FROM stdin;
67	-506000935	\\x01430201c56d8b01e61b46eaa108e2e61f8787a006776f726b6572036f6e650100000100435b2f39c3f3734fb1b0f711879cfa47b103776562036f6e6503000001004000010201010302010403010504010605010706010807010908010a09010b0a010c0b010d0c010e0d010f0e01100f011110011211011312011413011514011615011716011817011918011a19011b1a011c1b011d1c011e1d011f1e01201f012120012221012322012423012524012625012726012827012928012a29012b2a012c2b012d2c012e2d012f2e01302f013130013231013332013433013534013635013736013837013938013a39013b3a013c3b013d3c013e3d013f3e01403f0141
\.
COPY redrive.redrive_rows (size, checksum, key, body) FROM stdin;
9	-2027123754	\\x06000000000000000000	\\x020000000000000002
\.
COPY redrive.redrive_store (format, epoch, last_offset, last_stream, visits) FROM stdin;
2	67	2	5	1
\.
COPY redrive.redrive_streams (stream, marks, size, checksum, key, body) FROM stdin;
5	0	0	-704782095	\\x0173627366006200	\\x010100009ab5e5da80f5b1069ab5e5da80f5b10600
\.
COPY redrive.redrive_tags (log_offset, tag) FROM stdin;
2	\\x616c6c
\.
SELECT pg_catalog.setval('redrive.redrive_outbox_number_seq', 2, true);
ALTER TABLE ONLY redrive.redrive_events
    ADD CONSTRAINT redrive_events_pkey PRIMARY KEY (log_offset);
ALTER TABLE ONLY redrive.redrive_events
    ADD CONSTRAINT redrive_events_stream_sequence_key UNIQUE (stream, sequence);
ALTER TABLE ONLY redrive.redrive_lease
    ADD CONSTRAINT redrive_lease_pkey PRIMARY KEY (expires);
ALTER TABLE ONLY redrive.redrive_nodes
    ADD CONSTRAINT redrive_nodes_pkey PRIMARY KEY (member);
ALTER TABLE ONLY redrive.redrive_outbox
    ADD CONSTRAINT redrive_outbox_pkey PRIMARY KEY (number);
ALTER TABLE ONLY redrive.redrive_roster
    ADD CONSTRAINT redrive_roster_pkey PRIMARY KEY (version);
ALTER TABLE ONLY redrive.redrive_rows
    ADD CONSTRAINT redrive_rows_pkey PRIMARY KEY (key);
ALTER TABLE ONLY redrive.redrive_store
    ADD CONSTRAINT redrive_store_pkey PRIMARY KEY (last_stream);
ALTER TABLE ONLY redrive.redrive_streams
    ADD CONSTRAINT redrive_streams_pkey PRIMARY KEY (key);
ALTER TABLE ONLY redrive.redrive_tags
    ADD CONSTRAINT redrive_tags_pkey PRIMARY KEY (tag, log_offset);
CREATE INDEX redrive_mark_0 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 1) = 1);
CREATE INDEX redrive_mark_1 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 2) = 2);
CREATE INDEX redrive_mark_10 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 1024) = 1024);
CREATE INDEX redrive_mark_11 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 2048) = 2048);
CREATE INDEX redrive_mark_12 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 4096) = 4096);
CREATE INDEX redrive_mark_13 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 8192) = 8192);
CREATE INDEX redrive_mark_14 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 16384) = 16384);
CREATE INDEX redrive_mark_15 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 32768) = 32768);
CREATE INDEX redrive_mark_2 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 4) = 4);
CREATE INDEX redrive_mark_3 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 8) = 8);
CREATE INDEX redrive_mark_4 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 16) = 16);
CREATE INDEX redrive_mark_5 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 32) = 32);
CREATE INDEX redrive_mark_6 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 64) = 64);
CREATE INDEX redrive_mark_7 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 128) = 128);
CREATE INDEX redrive_mark_8 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 256) = 256);
CREATE INDEX redrive_mark_9 ON redrive.redrive_streams USING btree (key) WHERE ((marks & 512) = 512);
CREATE INDEX redrive_packets_recipient_posted_idx ON redrive.redrive_packets USING btree (recipient, posted);
CREATE INDEX redrive_tags_log_offset_idx ON redrive.redrive_tags USING btree (log_offset);
CREATE TRIGGER redrive_refuse_release_1 BEFORE UPDATE ON redrive.redrive_lease FOR EACH STATEMENT WHEN ((COALESCE(current_setting('redrive.format'::text, true), ''::text) = ''::text)) EXECUTE FUNCTION redrive.redrive_refuse_release_1();
CREATE TRIGGER redrive_refuse_release_1 BEFORE UPDATE ON redrive.redrive_store FOR EACH STATEMENT WHEN ((COALESCE(current_setting('redrive.format'::text, true), ''::text) = ''::text)) EXECUTE FUNCTION redrive.redrive_refuse_release_1();

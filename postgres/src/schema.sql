-- Format 1. Keys are bytes, so that any text is an id and no collation changes their order.

-- One row. Every writer locks it first, which keeps offsets in commit order.
CREATE TABLE $schema.redrive_store (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    format bigint NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    last_offset bigint NOT NULL DEFAULT 0,
    last_stream bigint NOT NULL DEFAULT 0,
    visits bigint NOT NULL DEFAULT 0
);

-- One row, apart from the other so that a long commit does not delay a renewal.
CREATE TABLE $schema.redrive_lease (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    holder text,
    expires timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO $schema.redrive_lease DEFAULT VALUES;

-- Room is left in each page so that most updates of a head touch no index.
CREATE TABLE $schema.redrive_streams (
    stream bigint NOT NULL,
    marks integer NOT NULL,
    size integer NOT NULL,
    checksum integer NOT NULL,
    key bytea PRIMARY KEY,
    body bytea NOT NULL
) WITH (fillfactor = 70);

CREATE TABLE $schema.redrive_events (
    log_offset bigint PRIMARY KEY,
    stream bigint NOT NULL,
    sequence bigint NOT NULL,
    size integer NOT NULL,
    checksum integer NOT NULL,
    kind bytea NOT NULL,
    body bytea NOT NULL,
    UNIQUE (stream, sequence)
);

CREATE TABLE $schema.redrive_tags (
    log_offset bigint NOT NULL,
    tag bytea NOT NULL,
    PRIMARY KEY (tag, log_offset)
);
CREATE INDEX ON $schema.redrive_tags (log_offset);

-- Messages and timers come and go, and every scan steps over the dead ones until a vacuum.
CREATE TABLE $schema.redrive_rows (
    size integer NOT NULL,
    checksum integer NOT NULL,
    key bytea PRIMARY KEY,
    body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- Format 1. A word in braces stands for a type that SQLite and PostgreSQL name differently.

CREATE TABLE tidings_format (
    version BIGINT NOT NULL
);

CREATE TABLE tidings_logs (
    log             {key},
    topic           TEXT NOT NULL,
    cloud           TEXT NOT NULL,
    topic_id        BIGINT NOT NULL,
    shard           BIGINT NOT NULL,
    first_position  BIGINT NOT NULL,
    superseded_from BIGINT
);
CREATE INDEX tidings_logs_by_source ON tidings_logs (cloud, topic_id);

CREATE TABLE tidings_messages (
    log           BIGINT NOT NULL,
    topic         TEXT NOT NULL,
    position      BIGINT NOT NULL,
    path          TEXT NOT NULL,
    id            TEXT NOT NULL,
    parent_id     TEXT,
    event_time    {time},
    stored_time   {time},
    content_type  TEXT,
    priority      SMALLINT NOT NULL,
    headers       {json},
    attachments   INTEGER NOT NULL,
    unevaluated   TEXT,
    stored_micros BIGINT NOT NULL,
    record_size   BIGINT NOT NULL,
    record_digest {bytes} NOT NULL,
    envelope      {bytes} NOT NULL,
    body          TEXT,
    body_bytes    {bytes},
    PRIMARY KEY (log, position)
);
CREATE INDEX tidings_messages_by_id ON tidings_messages (id, log, position);
CREATE INDEX tidings_messages_by_parent ON tidings_messages (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX tidings_messages_by_time ON tidings_messages (topic, stored_time);

CREATE TABLE tidings_attachments (
    log           BIGINT NOT NULL,
    position      BIGINT NOT NULL,
    number        INTEGER NOT NULL,
    name          TEXT NOT NULL,
    content_type  TEXT,
    record_offset BIGINT NOT NULL,
    content       {bytes} NOT NULL,
    PRIMARY KEY (log, position, number),
    FOREIGN KEY (log, position) REFERENCES tidings_messages ON DELETE CASCADE
);

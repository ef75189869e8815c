CREATE SCHEMA fleet;

-- Follows from the fleet's secret, and tells nothing of it.
CREATE TABLE fleet.secret (
    is_the_only boolean PRIMARY KEY DEFAULT true CHECK (is_the_only),
    mark text NOT NULL
);

CREATE TABLE fleet.sessions (
    key bigint PRIMARY KEY REFERENCES hames.sessions ON DELETE CASCADE,
    tenant text NOT NULL,
    id text NOT NULL,
    -- What its client asked for. Encrypted, as it may hold a key.
    terms bytea NOT NULL,
    -- The session that it works for, as an agent on a worker of its own.
    root bigint,
    -- What only a worker can tell of it, as of its last visit.
    portrait text,
    -- Visits that have begun since it last got anywhere, and why the last one failed.
    attempts int NOT NULL DEFAULT 0,
    failure text,
    -- 1 while it is on a worker, and 2 while it may also work there.
    seat smallint NOT NULL DEFAULT 0,
    seated timestamptz,
    -- The seat that it waits for, since when, and when it was last told that one is free.
    wants smallint,
    queued timestamptz,
    called timestamptz,
    UNIQUE (tenant, id)
);
CREATE INDEX ON fleet.sessions (root) WHERE root IS NOT NULL;
CREATE INDEX ON fleet.sessions (tenant) WHERE seat > 0;
CREATE INDEX ON fleet.sessions (tenant, wants, queued) WHERE wants IS NOT NULL;

-- Requests on their way to a worker, and responses on their way back.
CREATE TABLE fleet.requests (
    id bigint PRIMARY KEY,
    place bigint GENERATED ALWAYS AS IDENTITY,
    session bigint NOT NULL REFERENCES fleet.sessions ON DELETE CASCADE,
    tenant text NOT NULL,
    method text NOT NULL,
    -- Encrypted, as secrets in an input are masked only when it is logged.
    params bytea NOT NULL,
    made timestamptz NOT NULL DEFAULT now(),
    signalled boolean NOT NULL DEFAULT false,
    -- The log's head when a worker began with it.
    taken bigint,
    outcome text
);
CREATE INDEX ON fleet.requests (session);
CREATE INDEX ON fleet.requests (tenant);

CREATE TABLE fleet.workspaces (
    session bigint PRIMARY KEY REFERENCES fleet.sessions ON DELETE CASCADE,
    base text NOT NULL,
    -- The checkpoint: from the base commit to the files.
    patch bytea NOT NULL DEFAULT '',
    -- The last turn that has changed them.
    turn bigint NOT NULL DEFAULT 0,
    -- What is not in the checkpoint: calls that began after it, and paths that it leaves out.
    unsaved text[] NOT NULL DEFAULT '{}',
    left_out text[] NOT NULL DEFAULT '{}',
    -- What the model is told of the last loss.
    note text NOT NULL DEFAULT '',
    -- The writer that last had the files.
    epoch bigint NOT NULL DEFAULT 0
);

CREATE TABLE fleet.changes (
    session bigint NOT NULL REFERENCES fleet.sessions ON DELETE CASCADE,
    turn bigint NOT NULL,
    patch bytea NOT NULL,
    PRIMARY KEY (session, turn)
);

-- The host tools that connections offer, the sessions that those watch, and the calls that they are sent.
CREATE TABLE fleet.offers (
    connection bigint NOT NULL,
    process bigint NOT NULL,
    tenant text NOT NULL,
    host text NOT NULL,
    name text NOT NULL,
    PRIMARY KEY (connection, host, name)
);
CREATE INDEX ON fleet.offers (tenant, host, name);

CREATE TABLE fleet.watchers (
    connection bigint NOT NULL,
    process bigint NOT NULL,
    session text NOT NULL,
    PRIMARY KEY (connection, session)
);

CREATE TABLE fleet.calls (
    id bigint PRIMARY KEY,
    session bigint NOT NULL REFERENCES fleet.sessions ON DELETE CASCADE,
    connection bigint NOT NULL,
    ask text NOT NULL,
    cancelled boolean NOT NULL DEFAULT false,
    answer text
);
CREATE INDEX ON fleet.calls (connection);
CREATE INDEX ON fleet.calls (session);

-- When the next request to each group of models may start.
CREATE TABLE fleet.rates (
    pattern text PRIMARY KEY,
    next timestamptz NOT NULL
);

CREATE TABLE fleet.batches (
    tenant text NOT NULL,
    name text NOT NULL,
    task bytea NOT NULL,
    PRIMARY KEY (tenant, name)
);

-- Whether `_epoch` is still that of the session's writer. It stays so until the statement is over.
CREATE FUNCTION fleet.holds(_key bigint, _epoch bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM hames.sessions log WHERE key = _key AND hames.may_append(log, _epoch, NULL) FOR SHARE)
$$;

-- A tenant has `_limit` sessions at work, and as many again on workers for anything else.
CREATE FUNCTION fleet.has_room(_tenant text, _key bigint, _seat smallint, _limit bigint) RETURNS boolean
LANGUAGE sql AS $$
    SELECT count(*) < 2 * _limit AND (_seat < 2 OR count(*) FILTER (WHERE seat = 2) < _limit)
    FROM fleet.sessions WHERE tenant = _tenant AND seat > 0 AND key <> _key
$$;

-- A seat outlasts a worker that dies, as the session is on its way to another.
CREATE FUNCTION fleet.take_seat(_tenant text, _key bigint, _seat smallint, _limit bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1751215462, hashtext(_tenant));
    IF fleet.has_room(_tenant, _key, _seat, _limit) THEN
        UPDATE fleet.sessions SET seat = _seat, seated = now(), wants = nullif(wants, least(wants, _seat)) WHERE key = _key;
        RETURN true;
    END IF;
    UPDATE fleet.sessions SET wants = _seat, queued = CASE WHEN wants IS NULL THEN now() ELSE queued END, called = NULL
    WHERE key = _key;
    RETURN false;
END $$;

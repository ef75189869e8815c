-- Each change is one statement or one function, so a process that freezes never holds a lock.

CREATE TABLE hames.processes (
    id bigint PRIMARY KEY,
    seen timestamptz NOT NULL,
    lease interval NOT NULL
);

-- A process holds an advisory lock on its id, which ends with it, and renews its lease, which a frozen one does not.
-- After a restart of the database, all have one lease to come back.
CREATE FUNCTION hames.lives(process bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM hames.processes WHERE id = process AND CASE
            WHEN seen < pg_postmaster_start_time() THEN pg_postmaster_start_time() + lease > clock_timestamp()
            ELSE seen + lease > clock_timestamp() AND NOT pg_try_advisory_xact_lock_shared(process)
        END
    );
END $$;

CREATE TABLE hames.sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL,
    id text COLLATE "C" NOT NULL,
    epoch bigint NOT NULL DEFAULT 1,
    writer bigint,
    -- Lets a writer that missed the answer ask again.
    ticket bigint NOT NULL,
    head bigint NOT NULL DEFAULT 0,
    folder text NOT NULL DEFAULT '',
    title text NOT NULL DEFAULT '',
    -- A JSON object, and a hash of each of its pairs.
    labels text NOT NULL DEFAULT '{}',
    marks text[] NOT NULL DEFAULT '{}',
    is_agent boolean NOT NULL DEFAULT false,
    in_turn boolean NOT NULL DEFAULT false,
    parked bigint[] NOT NULL DEFAULT '{}',
    updated bigint NOT NULL DEFAULT 0,
    -- Indexed in place of `updated`, so that most appends change no index of this table.
    minute bigint NOT NULL DEFAULT 0,
    UNIQUE (tenant, id)
) WITH (fillfactor = 70);
CREATE INDEX ON hames.sessions (tenant, minute DESC);
CREATE INDEX ON hames.sessions USING gin (marks);

CREATE TABLE hames.events (
    session bigint NOT NULL REFERENCES hames.sessions ON DELETE CASCADE,
    seq bigint NOT NULL,
    type text NOT NULL,
    -- As in a JSONL log. The type jsonb would change the bytes that were hashed.
    line text NOT NULL,
    words tsvector,
    PRIMARY KEY (session, seq)
);
CREATE INDEX ON hames.events (session, seq) WHERE type = 'history.compacted';
CREATE INDEX ON hames.events USING gin (words) WHERE words IS NOT NULL;

CREATE TABLE hames.blobs (
    tenant text NOT NULL,
    hash text NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (tenant, hash)
);

CREATE TABLE hames.blob_uses (
    session bigint NOT NULL REFERENCES hames.sessions ON DELETE CASCADE,
    tenant text NOT NULL,
    hash text NOT NULL,
    PRIMARY KEY (session, hash),
    FOREIGN KEY (tenant, hash) REFERENCES hames.blobs
);
CREATE INDEX ON hames.blob_uses (tenant, hash);

CREATE TABLE hames.latest (
    tenant text NOT NULL,
    folder_hash text NOT NULL,
    session bigint NOT NULL REFERENCES hames.sessions ON DELETE CASCADE,
    PRIMARY KEY (tenant, folder_hash)
);
CREATE INDEX ON hames.latest (session);

CREATE TABLE hames.accounts (
    tenant text NOT NULL,
    name text COLLATE "C" NOT NULL,
    spent bigint NOT NULL,
    PRIMARY KEY (tenant, name)
) WITH (fillfactor = 70);

CREATE TABLE hames.claims (
    tenant text NOT NULL,
    account text COLLATE "C" NOT NULL,
    id text NOT NULL,
    amount bigint NOT NULL,
    process bigint NOT NULL,
    PRIMARY KEY (tenant, account, id),
    FOREIGN KEY (tenant, account) REFERENCES hames.accounts ON DELETE CASCADE
);

-- The fence.
CREATE FUNCTION hames.may_append(log hames.sessions, epoch bigint, first bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT log.writer IS NOT NULL AND log.epoch = epoch AND (first IS NULL OR first = log.head + 1)
$$;

-- False for a stale writer. An argument that is null leaves its column as it is.
CREATE FUNCTION hames.append(
    _tenant text, _id text, _epoch bigint, _seqs bigint[], _types text[], _lines text[], _words text[],
    _updated bigint, _folder text, _title text, _labels text, _marks text[], _is_agent boolean, _in_turn boolean,
    _unparked bigint[], _parked bigint[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    log hames.sessions;
    last int := cardinality(_seqs);
BEGIN
    SELECT * INTO log FROM hames.sessions WHERE tenant = _tenant AND id = _id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF NOT hames.may_append(log, _epoch, _seqs[1]) THEN
        -- The writer may have missed the answer to this very append.
        RETURN hames.may_append(log, _epoch, NULL) AND EXISTS (
            SELECT FROM hames.events WHERE session = log.key AND seq = _seqs[last] AND line = _lines[last]
        );
    END IF;
    INSERT INTO hames.events
        SELECT log.key, seq, type, line, array_to_tsvector(string_to_array(nullif(words, ''), ' '))
        FROM unnest(_seqs, _types, _lines, _words) AS new (seq, type, line, words);
    UPDATE hames.sessions SET
        head = greatest(head, _seqs[last]),
        updated = greatest(updated, _updated),
        minute = greatest(updated, _updated) / 60000,
        folder = coalesce(_folder, folder),
        title = coalesce(nullif(title, ''), _title),
        labels = coalesce(_labels, labels),
        marks = coalesce(_marks, marks),
        is_agent = coalesce(_is_agent, is_agent),
        in_turn = coalesce(_in_turn, in_turn),
        parked = array(SELECT unnest(parked) EXCEPT SELECT unnest(_unparked)) || _parked
    WHERE key = log.key;
    RETURN true;
END $$;

-- `granted` is null while others are in the way, or with `final` if too little is left.
CREATE FUNCTION hames.reserve(
    _tenant text, _account text, _id text, _process bigint, _cap bigint, _logged bigint, _least bigint, _most bigint,
    OUT granted bigint, OUT final bigint
) LANGUAGE plpgsql AS $$
DECLARE
    used bigint;
    lost bigint;
    held bigint;
BEGIN
    INSERT INTO hames.accounts AS old VALUES (_tenant, _account, coalesce(_logged, 0))
        ON CONFLICT (tenant, name) DO UPDATE SET spent = greatest(old.spent, excluded.spent)
        RETURNING spent INTO used;
    WITH holders AS MATERIALIZED (
        SELECT DISTINCT process FROM hames.claims WHERE tenant = _tenant AND account = _account AND process <> _process
    ), dead AS MATERIALIZED (
        SELECT process FROM holders WHERE NOT hames.lives(process)
    ), ended AS (
        DELETE FROM hames.claims WHERE tenant = _tenant AND account = _account
            AND (id = _id OR process IN (SELECT process FROM dead))
        RETURNING id, amount
    )
    SELECT sum(amount) INTO lost FROM ended WHERE id <> _id;
    -- A request that died in flight may well be billed. A session's own log books it on resume.
    IF lost > 0 AND _logged IS NULL THEN
        UPDATE hames.accounts SET spent = spent + lost WHERE tenant = _tenant AND name = _account
            RETURNING spent INTO used;
    END IF;
    SELECT sum(amount) INTO held FROM hames.claims WHERE tenant = _tenant AND account = _account;
    IF held IS NULL AND greatest(_cap - used, 0) < _least THEN
        final := used;
    ELSIF held IS NULL OR greatest(_cap - used - held, 0) >= _most THEN
        granted := least(greatest(_cap - used - coalesce(held, 0), 0), _most);
        INSERT INTO hames.claims VALUES (_tenant, _account, _id, granted, _process);
    END IF;
END $$;

-- A claim that was made and is gone has been booked: by this very call, or when its process was taken for dead.
CREATE FUNCTION hames.settle(_tenant text, _account text, _id text, _used bigint, _was_claimed boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO hames.accounts AS old VALUES (_tenant, _account, 0)
        ON CONFLICT (tenant, name) DO UPDATE SET spent = old.spent;
    DELETE FROM hames.claims WHERE tenant = _tenant AND account = _account AND id = _id;
    IF FOUND OR NOT _was_claimed THEN
        UPDATE hames.accounts SET spent = spent + _used WHERE tenant = _tenant AND name = _account;
    END IF;
END $$;

-- Null if there is no such session, and false if it has a writer.
CREATE FUNCTION hames.remove(_tenant text, _id text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    log hames.sessions;
    hashes text[];
BEGIN
    SELECT * INTO log FROM hames.sessions WHERE tenant = _tenant AND id = _id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF hames.lives(log.writer) THEN
        RETURN false;
    END IF;
    hashes := array(SELECT hash FROM hames.blob_uses WHERE session = log.key);
    -- Locked first, so that a use which is being added is seen below.
    PERFORM FROM hames.blobs WHERE tenant = _tenant AND hash = ANY (hashes) ORDER BY hash FOR UPDATE;
    DELETE FROM hames.sessions WHERE key = log.key;
    DELETE FROM hames.blobs b WHERE tenant = _tenant AND hash = ANY (hashes)
        AND NOT EXISTS (SELECT FROM hames.blob_uses u WHERE u.tenant = _tenant AND u.hash = b.hash);
    DELETE FROM hames.accounts WHERE tenant = _tenant AND name > _id || '.' AND name < _id || '/';
    RETURN true;
END $$;

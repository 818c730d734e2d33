-- Keys, digests, serial numbers and image IDs are their bytes. Times are seconds since 1970.

-- One row: zeros, encrypted under the token's key. It tells that key from any other.
CREATE TABLE key_check (encrypted BLOB NOT NULL) STRICT;

-- The vendors that the administrator trusts, each with its latest list of firmware keys.
CREATE TABLE vendors (vendor BLOB PRIMARY KEY, issued INTEGER NOT NULL) STRICT;
CREATE TABLE firmware_keys (
    vendor BLOB NOT NULL REFERENCES vendors ON DELETE CASCADE,
    firmware_key BLOB NOT NULL
) STRICT;

-- An enrolment is the machine's public data, in JSON.
CREATE TABLE challenges (
    machine BLOB PRIMARY KEY,
    enrolment TEXT NOT NULL,
    answer_digest BLOB NOT NULL,
    time INTEGER NOT NULL
) STRICT;
CREATE TABLE machines (machine BLOB PRIMARY KEY, enrolment TEXT NOT NULL) STRICT;
CREATE TABLE revoked (machine BLOB PRIMARY KEY) STRICT;

CREATE TABLE owners (owner BLOB PRIMARY KEY) STRICT;
CREATE TABLE images (
    owner BLOB NOT NULL,
    image BLOB NOT NULL,
    encrypted_seed BLOB NOT NULL,
    pcr6 TEXT NOT NULL, -- A JSON array.
    PRIMARY KEY (owner, image)
) STRICT;
CREATE TABLE launchers (
    launcher BLOB NOT NULL,
    owner BLOB NOT NULL,
    image BLOB NOT NULL,
    PRIMARY KEY (owner, image, launcher),
    FOREIGN KEY (owner, image) REFERENCES images ON DELETE CASCADE
) STRICT;
CREATE INDEX launchers_by_key ON launchers (launcher);

-- The requests that were taken, while their time would still be accepted.
CREATE TABLE nonces (nonce BLOB PRIMARY KEY, time INTEGER NOT NULL) STRICT;

CREATE TABLE log (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    time TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ')),
    address TEXT NOT NULL,
    client BLOB,
    path TEXT,
    status INTEGER NOT NULL,
    outcome TEXT NOT NULL
) STRICT;
CREATE INDEX log_by_kind ON log (client, CASE status WHEN 200 THEN path END);

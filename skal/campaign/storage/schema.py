"""The tables of a campaign file, and the way from each older format to today's."""

import sqlite3

FORMAT = 3
APPLICATION_ID = int.from_bytes(b"skal")

_FORMAT_1 = """
CREATE TABLE pool (n_rows INTEGER NOT NULL, fingerprint TEXT NOT NULL);
CREATE TABLE classes (label TEXT PRIMARY KEY);
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, row INTEGER NOT NULL, label TEXT NOT NULL,
    time TEXT NOT NULL, author TEXT, applied INTEGER NOT NULL);
CREATE TABLE requests (
    id INTEGER PRIMARY KEY, row INTEGER NOT NULL UNIQUE, state TEXT NOT NULL);
CREATE TABLE audits (
    draw INTEGER NOT NULL, row INTEGER NOT NULL, stratum INTEGER NOT NULL,
    stratum_size INTEGER NOT NULL, was_labeled INTEGER NOT NULL,
    PRIMARY KEY (draw, row))
"""

# `answers` and `requests` go, so that an older skal which still has the file open gets
# an error, rather than storing answers where nobody reads them.
_FORMAT_2 = """
CREATE TABLE campaign (
    token TEXT NOT NULL, first_format INTEGER NOT NULL, has_ids INTEGER NOT NULL,
    n_rows INTEGER NOT NULL, fingerprint TEXT, outline TEXT);
INSERT INTO campaign SELECT
    lower(hex(randomblob(8))), 2 - COUNT(*), 0, COALESCE(MAX(n_rows), 0),
    MAX(fingerprint), NULL FROM pool;
CREATE TABLE ids (row INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
CREATE TABLE handouts (
    number INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE, person TEXT,
    has_ids INTEGER NOT NULL);
CREATE TABLE log (
    id INTEGER PRIMARY KEY, action TEXT NOT NULL, row INTEGER, label TEXT,
    new_label TEXT, author TEXT, source TEXT, standing TEXT, handout INTEGER,
    annotation INTEGER, time TEXT);
INSERT INTO log (action, label) SELECT 'add_class', label FROM classes ORDER BY rowid;
INSERT INTO log (action, row, label, author, source, standing, time) SELECT
    'answer', row, label, author,
    CASE WHEN author = 'y' THEN 'y' ELSE 'format 1' END,
    CASE WHEN applied THEN 'final' WHEN author != 'y' THEN 'vote' ELSE 'filler' END,
    time FROM answers ORDER BY id;
CREATE TABLE assignments (
    id INTEGER PRIMARY KEY, row INTEGER NOT NULL, person TEXT NOT NULL,
    state TEXT NOT NULL, UNIQUE (row, person));
CREATE INDEX assignments_by_state ON assignments (state);
INSERT INTO assignments SELECT id, row, '', state FROM requests;
DROP TABLE pool;
DROP TABLE classes;
DROP TABLE answers;
DROP TABLE requests
"""

_FORMAT_3 = """
CREATE TABLE pools (
    id INTEGER PRIMARY KEY, digest TEXT NOT NULL, ids TEXT NOT NULL, parts TEXT NOT NULL,
    checksums BLOB NOT NULL);
CREATE TABLE keyless (row INTEGER PRIMARY KEY);
INSERT INTO keyless SELECT DISTINCT row FROM assignments, campaign
    WHERE first_format = 1 AND row < n_rows
"""


def upgrade(db: sqlite3.Connection, old_format: int) -> None:
    """Bring a file to today's format, within the caller's transaction.

    A new file has format 0, and so takes the same steps as the files that users have.
    """
    for script in (_FORMAT_1, _FORMAT_2, _FORMAT_3)[old_format:]:
        for statement in script.split(";"):  # executescript would commit
            db.execute(statement)
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT}")

"""read.py TABLE EVENTS [COLUMN FIRST]: checks a table with PyIceberg and Polars.

The last snapshot must have the ids 0 to EVENTS-1 once each, and none may have one twice.
COLUMN must be null in the events before FIRST, and in no other.
"""
import os
import sys

import polars as pl
from pyiceberg.table import StaticTable

location, events = sys.argv[1], int(sys.argv[2])
options = {}
if location.startswith("s3://"):
    options = {
        "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
        "s3.region": os.environ["AWS_REGION"],
        "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
        "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
table = StaticTable.from_metadata(location, options)


def by_pyiceberg(snapshot, *columns):
    return pl.from_arrow(table.scan(snapshot_id=snapshot, selected_fields=columns).to_arrow())


def by_polars(snapshot, *columns):
    return pl.scan_iceberg(table, snapshot_id=snapshot, storage_options=options or None).select(columns).collect()


for read in by_pyiceberg, by_polars:
    for snapshot in table.snapshots():
        ids = read(snapshot.snapshot_id, "id")["id"]
        assert ids.n_unique() == len(ids), f"{read.__name__}: snapshot {snapshot.sequence_number} has an event twice"
    ids = read(None, "id")["id"].sort().to_list()
    assert ids == list(range(events)), f"{read.__name__}: {len(ids)} events of {events}"
    if len(sys.argv) > 3:
        column, first = sys.argv[3], int(sys.argv[4])
        wrong = read(None, "id", column).filter(pl.col(column).is_null() != (pl.col("id") < first))
        assert wrong.is_empty(), f"{read.__name__}: {wrong}"

# A filter must skip files, and lose no record by that.
everything = by_pyiceberg(None, "country", "created_at")
latest = everything["created_at"].max()
french = table.scan(row_filter="country == 'FR'")
assert 0 < len(french.plan_files()) < len(table.scan().plan_files())
assert len(french.to_arrow()) == (everything["country"] == "FR").sum()
assert len(table.scan(row_filter=f"created_at >= '{latest.isoformat()}'").to_arrow()) == (everything["created_at"] == latest).sum()
assert not table.scan(row_filter=f"created_at > '{latest.isoformat()}'").plan_files()

print(table.spec(), *(s.summary.operation.value for s in table.snapshots()))

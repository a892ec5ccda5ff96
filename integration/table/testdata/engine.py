"""engine.py CATALOG TABLE [maintain]: PyIceberg as another engine. It prints the table's ids.

To maintain is to rewrite every file, append the event -1 and expire all older snapshots.
"""
import sys

import pyarrow as pa
from pyiceberg.catalog import load_catalog

catalog = load_catalog("test", type="rest", uri=sys.argv[1], token="dummy-token")
table = catalog.load_table(sys.argv[2])
if len(sys.argv) > 3:
    table.overwrite(table.scan().to_arrow())
    table.append(pa.Table.from_pylist([{"id": -1}], schema=table.schema().as_arrow()))
    old = [s.snapshot_id for s in table.snapshots() if s != table.current_snapshot()]
    table.maintenance.expire_snapshots().by_ids(old).commit()
print(sorted(catalog.load_table(sys.argv[2]).scan().to_arrow()["id"].to_pylist()))

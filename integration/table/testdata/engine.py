"""engine.py CATALOG TABLE [STEP...]: PyIceberg as another engine. It prints the table's ids.

The steps are rewrite (every file), append (the event -1), rollback (by one snapshot)
and expire (all but the current snapshot).
"""
import sys

import pyarrow as pa
from pyiceberg.catalog import load_catalog

catalog = load_catalog("test", type="rest", uri=sys.argv[1], token="dummy-token")
for step in sys.argv[3:]:
    table = catalog.load_table(sys.argv[2])
    if step == "rewrite":
        table.overwrite(table.scan().to_arrow())
    elif step == "append":
        table.append(pa.Table.from_pylist([{"id": -1}], schema=table.schema().as_arrow()))
    elif step == "rollback":
        table.manage_snapshots().rollback_to_snapshot(table.current_snapshot().parent_snapshot_id).commit()
    elif step == "expire":
        old = [s.snapshot_id for s in table.snapshots() if s != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(old).commit()
    else:
        sys.exit(f"no such step: {step}")
print(sorted(catalog.load_table(sys.argv[2]).scan().to_arrow()["id"].to_pylist()))

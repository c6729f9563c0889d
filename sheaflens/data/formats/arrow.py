"""Read Parquet files, and the Arrow files that Hugging Face's datasets and Feather write."""

from sheaflens.data.files import File
from sheaflens.data.formats.grid import not_empty
from sheaflens.data.table import Table


def is_arrow(file: File) -> bool:
    return (
        file.suffix in (".parquet", ".arrow", ".feather")
        or file.data[:4] == file.data[-4:] == b"PAR1"
    )


def read_arrow(file: File) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kind = "Arrow" if file.suffix in (".arrow", ".feather") else "Parquet"
    try:
        if kind == "Parquet":
            parquet = pq.ParquetFile(pa.BufferReader(file.data))
            file.check_size(rows=parquet.metadata.num_rows)
            schema, parts = parquet.schema_arrow, parquet.iter_batches(1024)
        elif file.data.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file.data)
            schema, parts = reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            parts = pa.ipc.open_stream(file.data)
            schema = parts.schema
        batches, size, count = [], 0, 0
        for batch in parts:  # Only unpacking shows the true size.
            batches.append(batch)
            size, count = size + batch.nbytes, count + len(batch)
            file.check_size(size=size, rows=count, columns=len(schema))
        columns = [column.to_pylist() for column in pa.Table.from_batches(batches, schema).columns]
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise file.error(f"this is not a whole {kind} file; download or save it again.") from error
    # NaN, which alone differs from itself, is how pandas writes a missing value.
    rows = ([cell if cell == cell else None for cell in row] for row in zip(*columns, strict=True))
    return Table(file, schema.names, not_empty(list(enumerate(rows, 1))), "record")

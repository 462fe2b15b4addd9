"""An annotation as GTF."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data.annotation.contigs import CONTIG_STRIDE
from data.annotation.transcripts import Annotation
from data.ragged import offsets, owners


def write_gtf(path: Path, annotation: Annotation, source: np.ndarray) -> None:
    """A transcript row and then exon rows for each transcript. `source` fills the second column."""
    rows = annotation.transcripts
    first = offsets(np.diff(annotation.first_exon) + 1)
    owner, is_exon = owners(first), np.ones(first[-1], bool)
    is_exon[first[:-1]] = False
    start, end = rows.start.to_numpy()[owner], rows.end.to_numpy()[owner]
    start[is_exon], end[is_exon] = annotation.exon_start, annotation.exon_end

    def text(values: object) -> pa.Array:
        return pa.array(values).cast(pa.large_string())

    def join(*parts: pa.Array | str) -> pa.Array:
        return pc.binary_join_element_wise(
            *(pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, ""))
        )

    ids = {
        key: text(rows[key].str.replace(r'["\t\r\n]', "_", regex=True).to_numpy(object))
        for key in ("gene_id", "transcript_id", "gene_name")
    }
    front = join(text(annotation.contigs).take(rows.start.to_numpy() // CONTIG_STRIDE), "\t", text(source), "\t")
    back = join(
        "\t.\t", text(["-", ".", "+"]).take(rows.strand.to_numpy() + 1), "\t.\t",
        'gene_id "', ids["gene_id"], '"; transcript_id "', ids["transcript_id"],
        '"; gene_name "', ids["gene_name"], '";\n',
    )  # fmt: skip
    feature = text(["transcript\t", "exon\t"]).take(is_exon.astype(np.int8))
    lines = join(
        front.take(owner), feature, text(start % CONTIG_STRIDE + 1), "\t", text(end % CONTIG_STRIDE), back.take(owner)
    )
    path.write_bytes(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py() or 0] if len(lines) else b"")

"""Which of an annotation's records are transcripts, which parts each has, and what it and its gene are called."""

from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from data.annotation.features import CDS, EXON, GENE, GENE_TYPES, INTRON, RNA_TYPES, Features

# A gene or RNA with no parts is one exon, if it has this many bases. With fewer it is a mature miRNA. With more it is
# a region, or its exons were filtered out; unless it is a pseudogene, which NCBI often gives none.
BARE_BASES = (30, 10_000)
_PROTEINS = ["protein", "polypeptide"]


def _among(keys: pd.Series | pd.Index, others: pd.Series | pd.Index) -> np.ndarray:
    """As `isin`, which pandas is slow at when the others are many strings."""
    return np.asarray(pc.is_in(pa.array(keys, pa.large_string()), pa.array(others, pa.large_string())))


def _part_reused_ids(features: Features) -> Features:
    """NCBI gives one transcript_id, such as unknown_transcript_1, to many genes. Each becomes GENE_ID:TRANSCRIPT_ID."""
    pairs = features.described.dropna(subset="gene_id").drop_duplicates(["key", "gene_id"])
    if not len(reused := pairs.key[pairs.key.duplicated() & (pairs.key == pairs.transcript_id)]):
        return features

    def renamed(table: pd.DataFrame) -> pd.DataFrame:
        wanted = table.key.isin(reused) & table.gene_id.notna()
        columns = table.columns.intersection(["key", "transcript_id"])
        return table.assign(**{name: table[name].mask(wanted, table.gene_id + ":" + table.key) for name in columns})

    return Features(*map(renamed, features))


def _nodes(features: Features) -> pd.DataFrame:
    """By key, all that has a record or parts. `gene` is the key at the top of its line of parents."""
    records, described = (table.drop_duplicates("key").set_index("key") for table in features[1:])
    undeclared = described[~_among(described.index, records.index)]
    nodes = pd.concat([records, undeclared.assign(parent=GENE + undeclared.gene_id)])
    # A declared parent's parts may still tell of its gene, but their names and biotypes are their own.
    nodes = nodes.fillna(described.drop(columns=["name", "biotype"]))
    keys = nodes.index.to_series()
    gene = nodes.parent.fillna(keys)
    return nodes.assign(gene=nodes.parent.reindex(gene).set_axis(nodes.index).fillna(gene))


def _without_proteins(parts: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    """TAIR's CDS rows name a protein as their second parent, whose own row may have been filtered out."""
    proteins = nodes.index[nodes.type.isin(_PROTEINS)]
    if len(spare := parts.key[parts.spare].unique()):
        undeclared = nodes.index[nodes.type.isna()].intersection(spare)
        proteins = proteins.union(undeclared.difference(parts.key[~parts.spare | (parts.kind == EXON)].unique()))
    return parts[~_among(parts.key, proteins)] if len(proteins) else parts


def _is_type(nodes: pd.DataFrame, pattern: str) -> pd.Series:
    return nodes.type.str.fullmatch(pattern, case=False, na=False)


def _link_siblings(parts: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    """Prokka's mRNA names no gene, but its CDS names both. Such an RNA is that gene's."""
    row = (~parts.spare).cumsum()
    if (named := parts.key[row.duplicated(keep=False)]).empty:
        return nodes
    of_parent = nodes.loc[named].set_axis(named.index)
    gene = named[_is_type(of_parent, GENE_TYPES)].groupby(row).first().reindex(row[named.index]).set_axis(named.index)
    found = gene[_is_type(of_parent, RNA_TYPES) & of_parent.parent.isna()].dropna().groupby(named).first()
    return nodes.assign(gene=found.reindex(nodes.index).astype("str").fillna(nodes.gene))


def _part_proteins(parts: pd.DataFrame, nodes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A viral gene may have several CDSs and no RNA. Each is a transcript, which goes by its protein's id."""
    coding = parts[parts.protein_id.notna()]
    proteins = coding[~_among(coding.key, parts.key[parts.kind == EXON])].drop_duplicates(["key", "protein_id"])
    proteins = proteins[proteins.key.duplicated(keep=False)].drop_duplicates("protein_id")
    if (proteins := proteins[~_is_type(nodes.loc[proteins.key], RNA_TYPES).to_numpy()]).empty:
        return parts, nodes
    added = nodes.loc[proteins.key].set_axis(pd.Index(proteins.protein_id, name="key"))
    added = added.assign(transcript_id=added.index, parent=added.gene, type=None, name=None).astype(nodes.dtypes)
    moved = _among(parts.key, proteins.key) & _among(parts.protein_id, proteins.protein_id)
    return parts.assign(key=parts.key.mask(moved, parts.protein_id)), pd.concat([nodes, added])


def _hand_down(parts: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    """A part that names its gene belongs to those of the gene's transcripts that span it and have none of its kind."""
    children = nodes[(nodes.gene != nodes.index) & (_is_type(nodes, RNA_TYPES) | nodes.type.isna())]
    if (loose := parts[_among(parts.key, children.gene)]).empty:
        return parts
    children = children[_among(children.gene, loose.key)]
    of_children = parts[_among(parts.key, children.index)]
    spans = children[["gene", "start", "end"]].fillna(of_children.groupby("key").agg({"start": "min", "end": "max"}))
    pairs = loose.reset_index().merge(spans.reset_index(), left_on="key", right_on="gene", suffixes=("", "_child"))
    pairs = pairs[(pairs.start_child <= pairs.start) & (pairs.end <= pairs.end_child)]
    has_kind = pd.MultiIndex.from_frame(pairs[["key_child", "kind"]]).isin(
        pd.MultiIndex.from_frame(of_children[["key", "kind"]])
    )
    adopted = pairs.assign(key=pairs.key_child)[~has_kind].set_index("index")[parts.columns]
    return pd.concat([parts.drop(index=pairs["index"]), adopted]).sort_index(kind="stable")


def _holds_another(genes: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Whether each gene spans the middle of one of the `others` on its strand."""
    middles = others[["contig", "strand"]].assign(middle=(others.start + others.end) // 2).sort_values("middle")
    ordered = genes[["contig", "strand", "start", "end"]].reset_index(drop=True).sort_values("start")
    found = pd.merge_asof(
        ordered, middles, left_on="start", right_on="middle", by=["contig", "strand"], direction="forward"
    )
    return (found.middle < found.end).set_axis(ordered.index).sort_index().to_numpy()


def _bare_exons(records: pd.DataFrame, parts: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    """As parts, the RNAs that have none; and the genes that have nothing, as NCBI's pseudogenes may."""
    if records.empty:
        return parts[:0]
    built = parts[parts.kind != INTRON]
    with_parts = nodes.loc[built.key.unique()]
    bare = records[~_among(records.key, with_parts.index) & ~_among(records.key, with_parts.parent)]
    is_pseudogene = (bare.type + bare.gene_biotype.fillna("")).str.contains("pseudogene")
    bases = bare.end - bare.start
    bare = bare[(bare.start >= 0) & (bases >= BARE_BASES[0]) & (is_pseudogene | (bases <= BARE_BASES[1]))]
    rnas = bare[_is_type(bare, RNA_TYPES)]
    genes = bare[_is_type(bare, GENE_TYPES) & ~_among(bare.key, pd.concat([with_parts.gene, nodes.gene[rnas.key]]))]
    if len(genes):
        genes = genes[is_pseudogene[genes.index] | ~_holds_another(genes, pd.concat([built, rnas], join="inner"))]
    return (
        pd.concat([rnas, genes])
        .assign(kind=EXON, phase=0, first=False, spare=False)
        .reindex(columns=parts.columns)
        .astype(parts.dtypes)
    )


def _unescaped(names: pd.Series) -> pd.Series:
    escaped = names.str.contains("%", regex=False, na=False)
    return names.mask(escaped, names[escaped].map(unquote)) if escaped.any() else names


def _names(nodes: pd.DataFrame, keys: pd.Index) -> pd.DataFrame:
    """Of the transcripts with these keys. Names default to ids, and biotypes to nothing."""
    described = nodes.loc[keys]
    gene = nodes.reindex(described.gene).set_axis(keys)
    is_gene = (described.gene == keys) & (_is_type(described, GENE_TYPES) | keys.str.startswith(GENE))
    transcript_id = described.transcript_id.fillna(keys.to_series().str.removeprefix(GENE))
    stated_gene = gene.gene_id.fillna(described.gene_id).fillna(described.gene.where(described.gene != keys))
    gene_id = stated_gene.fillna(transcript_id)
    names = {
        "transcript_id": transcript_id,
        "gene_id": gene_id,
        "gene_name": gene.gene_name.fillna(gene.name).fillna(described.gene_name).fillna(gene_id),
        "transcript_name": described.transcript_name.fillna(described.name).fillna(transcript_id),
        "gene_biotype": gene.gene_biotype.fillna(gene.biotype)
        .fillna(described.gene_biotype)
        .fillna(gene.type.where(_is_type(gene, GENE_TYPES) & (gene.type != "gene")))
        .fillna(""),
        "transcript_biotype": described.transcript_biotype.fillna(described.biotype)
        .fillna(described.type.where(~is_gene & (described.type != "transcript")))
        .fillna(""),
        "tags": described.tags.fillna(""),
    }
    table = pd.DataFrame({name: _unescaped(values.astype("str")) for name, values in names.items()})
    return table.assign(has_gene=(gene_id != transcript_id) | is_gene | (gene.type.notna() & (described.gene != keys)))


def resolve(features: Features) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The transcripts' parts and records, each with its `transcript`; and by that number, their names.

    Among the names, `has_gene` tells whether the file says which transcripts are that one's siblings.
    """
    features = _part_reused_ids(features)
    parts, nodes = _part_proteins(features.parts, _link_siblings(features.parts, _nodes(features)))
    parts = _hand_down(_without_proteins(parts, nodes), nodes)
    parts = pd.concat([parts, _bare_exons(features.records, parts, nodes)], ignore_index=True)
    # Introns alone make no transcript; nor do the UTRs of a viral genome, which have no parent.
    declared = (parts.kind != INTRON) & _among(parts.key, features.records.key)
    parts = parts[_among(parts.key, parts.key[(parts.kind <= CDS) | declared])]
    transcript, keys = pd.factorize(parts.key)
    records = features.records.assign(transcript=keys.get_indexer(features.records.key))
    return parts.assign(transcript=transcript), records[records.transcript >= 0], _names(nodes, keys)

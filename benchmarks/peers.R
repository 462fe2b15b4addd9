# The peers of compare. Usage: Rscript peers.R METHOD COUNTS SHEET OUT
# SHEET has sample and condition, and perhaps `run`, which numbers separate comparisons.
arguments <- commandArgs(TRUE)
table <- read.delim(arguments[2], row.names = 1, check.names = FALSE)
sheets <- read.delim(arguments[3])
suppressMessages(library(edgeR))

quasi_likelihood <- function(counts, design) {
  y <- DGEList(counts)
  y <- calcNormFactors(y[filterByExpr(y, design), , keep.lib.sizes = FALSE])
  glmQLFit(estimateDisp(y, design), design, robust = TRUE)
}

# The matrix of the sheet's `design`, less any random effect, with the columns of its last term as `tested`.
last_term <- function(sheet) {
  design <- model.matrix(as.formula(sub(" \\+ \\(1 \\|.*", "", sub("bs\\(", "splines::bs(", sheet$design[1]))), sheet)
  structure(design, tested = which(attr(design, "assign") == max(attr(design, "assign"))))
}

moderated <- function(counts, sheet, block = NULL) {
  design <- last_term(sheet)
  y <- DGEList(counts)
  weighted <- voom(calcNormFactors(y[filterByExpr(y, design), , keep.lib.sizes = FALSE]), design)
  correlation <- if (!is.null(block)) duplicateCorrelation(weighted, design, block = block)$consensus
  fit <- eBayes(lmFit(weighted, design, block = block, correlation = correlation), robust = TRUE)
  top <- topTable(fit, attr(design, "tested"), Inf)
  data.frame(id = rownames(top), qvalue = top$adj.P.Val, pvalue = top$P.Value)
}

methods <- list(
  edger_term = function(counts, sheet) {
    design <- last_term(sheet)
    top <- topTags(glmQLFTest(quasi_likelihood(counts, design), attr(design, "tested")), Inf)$table
    data.frame(id = rownames(top), qvalue = top$FDR, pvalue = top$PValue)
  },
  voom_term = moderated,
  voom_subjects = function(counts, sheet) moderated(counts, sheet, sheet$subject),
  edger = function(counts, sheet) {
    top <- topTags(glmQLFTest(quasi_likelihood(counts, model.matrix(~condition, sheet))), Inf)$table
    data.frame(id = rownames(top), qvalue = top$FDR, pvalue = top$PValue)
  },
  folders = function(counts, sheet) {
    quant <- catchSalmon(sheet$folder, verbose = FALSE)
    methods$edger(quant$counts / quant$annotation$Overdispersion, sheet)
  },
  deseq2 = function(counts, sheet) {
    found <- DESeq2::results(DESeq2::DESeq(DESeq2::DESeqDataSetFromMatrix(round(counts), sheet, ~condition), quiet = TRUE))
    data.frame(id = rownames(found), qvalue = found$padj, pvalue = found$pvalue)
  },
  diffsplice = function(counts, sheet) {
    fit <- quasi_likelihood(counts, model.matrix(~condition, sheet))
    spliced <- diffSpliceDGE(fit, geneid = table[rownames(fit), "gene_id"], verbose = FALSE)
    top <- topSpliceDGE(spliced, "Simes", Inf)
    data.frame(id = top$GeneID, qvalue = top$FDR, pvalue = top$P.Value)
  },
  drimseq = function(counts, sheet) {
    suppressMessages(library(DRIMSeq))
    data <- dmDSdata(data.frame(gene_id = table$gene_id, feature_id = rownames(counts), counts), data.frame(sample_id = sheet$sample, group = sheet$condition))
    data <- dmFilter(data, min_samps_gene_expr = nrow(sheet), min_samps_feature_expr = nrow(sheet) / 2, min_gene_expr = 10, min_feature_expr = 10)
    design <- model.matrix(~group, samples(data))
    found <- results(dmTest(dmFit(dmPrecision(data, design), design), coef = 2))
    data.frame(id = found$gene_id, qvalue = found$adj_pvalue, pvalue = found$pvalue)
  }
)

if (is.null(sheets$run)) sheets$run <- 0
results <- lapply(split(sheets, sheets$run), function(sheet) cbind(run = sheet$run[1], methods[[arguments[1]]](table[sheet$sample], sheet)))
write.table(do.call(rbind, results), arguments[4], sep = "\t", quote = FALSE, row.names = FALSE)

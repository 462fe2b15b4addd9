"""The methods, each a NumPyro function of one locus's or one row's arrays and of its hyperparameters.

| Module | Method | Used by |
|---|---|---|
| `abundance` | Isoform abundances, after PGseq | `fit`, `plan`, `simulate` |
| `sparsity` | Few isoforms among many candidates, after NSMAP | `discover` |
| `censored` | Censored regression of exon counts | `compare` |
| `expression` | Changes of expression: the default model, LNNMV, GaGa and MMDiff | `compare`, `plan`, `simulate` |

`arrays` says what a model is given, and `priors` names its hyperparameters.
"""

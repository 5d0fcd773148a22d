"""The publications that the Methods cite, and their numbering."""

REFERENCES = {
    "fgl": "Habeeb H, Koyejo O (2020). Towards a deep network architecture for structured "
    "smoothness. International Conference on Learning Representations.",
    "vbk": "Michel V, Eger E, Keribin C, Thirion B. Adaptive hierarchical Bayesian mixture for "
    "sparse regression: an application to brain activity classification.",
    "coordconv": "Liu R et al. (2018). An intriguing failing of convolutional neural networks and "
    "the CoordConv solution. Advances in Neural Information Processing Systems.",
    "feature_grouping": "Aydore S, Thirion B, Varoquaux G (2019). Feature grouping as a stochastic "
    "regularizer for high-dimensional structured data. International Conference on Machine "
    "Learning.",
    "rvm": "Bishop CM, Tipping ME (2000). Variational relevance vector machines. Uncertainty in "
    "Artificial Intelligence.",
    "ward": "Ward JH (1963). Hierarchical grouping to optimize an objective function. Journal of "
    "the American Statistical Association 58:236–244.",
    "overlap": "Nadeau C, Bengio Y (2003). Inference for the generalization error. Machine "
    "Learning 52:239–281.",
    "haufe": "Haufe S et al. (2014). On the interpretation of weight vectors of linear models in "
    "multivariate neuroimaging. NeuroImage 87:96–110.",
    "snakemake": (
        "Mölder F et al. (2021). Sustainable data analysis with Snakemake. F1000Research 10:33."
    ),
    "wilson": "Wilson EB (1927). Probable inference, the law of succession, and statistical "
    "inference. Journal of the American Statistical Association 22:209–212.",
    "median_p": "Rüger B (1978). Das maximale Signifikanzniveau des Tests: „Lehne H₀ ab, wenn k "
    "unter n gegebenen Tests zur Ablehnung führen“. Metrika 25:171–178.",
    "prevalence": "Ince RAA, Paton AT, Kay JW, Schyns PG (2021). Bayesian inference of population "
    "prevalence. eLife 10:e62461.",
}


class Bibliography:
    """The ``references`` of a text, in the order of their first citation."""

    def __init__(self) -> None:
        self.references: list[str] = []

    def cite(self, *sources: str) -> str:
        """Return the marks, such as " [1]", of keys of `REFERENCES` or of full references."""
        texts = [REFERENCES.get(source, source) for source in sources]
        self.references += [text for text in texts if text not in self.references]
        return "".join(f" [{self.references.index(text) + 1}]" for text in texts)

"""The models. A model is known by the class of its settings, which builds it."""

from nnlm_jax.config import RunConfig
from nnlm_jax.models.classifier import ClassifierConfig
from nnlm_jax.models.cw import CWConfig
from nnlm_jax.models.glove import GloVeConfig
from nnlm_jax.models.huang import HuangConfig
from nnlm_jax.models.lbl import HLBLConfig, LBLConfig
from nnlm_jax.models.ngram import NGramConfig
from nnlm_jax.models.nnlm import NNLMConfig
from nnlm_jax.models.ppmi import PPMIConfig
from nnlm_jax.models.subword import SubwordConfig
from nnlm_jax.models.word2vec import CBOWConfig, SkipGramConfig
from nnlm_jax.support.errors import UserError

MODELS: dict[str, type[RunConfig]] = {
    "nnlm": NNLMConfig,
    "cbow": CBOWConfig,
    "skipgram": SkipGramConfig,
    "glove": GloVeConfig,
    "ngram": NGramConfig,
    "lbl": LBLConfig,
    "hlbl": HLBLConfig,
    "cw": CWConfig,
    "huang": HuangConfig,
    "subword": SubwordConfig,
    "classifier": ClassifierConfig,
    "ppmi": PPMIConfig,
}


def config_class(model: str) -> type[RunConfig]:
    if not isinstance(model, str) or model not in MODELS:
        raise UserError(
            f"There is no model {model!r:.60}. The models are: {', '.join(MODELS)}. "
            "To name your text, use --data."
        )
    return MODELS[model]

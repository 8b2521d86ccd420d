"""The models. A model is known by the class of its settings, which builds it."""

from types import MappingProxyType

from nnlm_jax.models.classifier import ClassifierConfig
from nnlm_jax.models.configs import ModelConfig
from nnlm_jax.models.cw import CWConfig
from nnlm_jax.models.glove import GloVeConfig
from nnlm_jax.models.huang import HuangConfig
from nnlm_jax.models.lbl import HLBLConfig, LBLConfig
from nnlm_jax.models.llama import LlamaConfig
from nnlm_jax.models.lstm import LSTMConfig
from nnlm_jax.models.ngram import NGramConfig
from nnlm_jax.models.nnlm import NNLMConfig
from nnlm_jax.models.ppmi import PPMIConfig
from nnlm_jax.models.subword import SubwordConfig
from nnlm_jax.models.transformer import TransformerConfig
from nnlm_jax.models.word2vec import CBOWConfig, SkipGramConfig

_CONFIGS: dict[str, type[ModelConfig]] = {
    "nnlm": NNLMConfig,
    "cbow": CBOWConfig,
    "skipgram": SkipGramConfig,
    "glove": GloVeConfig,
    "ngram": NGramConfig,
    "lstm": LSTMConfig,
    "transformer": TransformerConfig,
    "llama": LlamaConfig,
    "lbl": LBLConfig,
    "hlbl": HLBLConfig,
    "cw": CWConfig,
    "huang": HuangConfig,
    "subword": SubwordConfig,
    "classifier": ClassifierConfig,
    "ppmi": PPMIConfig,
}
MODELS = MappingProxyType(_CONFIGS)

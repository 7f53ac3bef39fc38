"""Language models from the Hugging Face hub, on a chip or a pod. It needs the extra ``llm``."""

from tpugen.runtime.serving.model import LanguageModel
from tpugen.runtime.serving.schedule import Completion
from tpugen.runtime.serving.usage import Usage

__all__ = ["Completion", "LanguageModel", "Usage"]

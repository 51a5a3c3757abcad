"""What a user asks for: the options, and the files that they name."""

from dataclasses import dataclass, replace

from converters.core import dtypes
from converters.core.dtypes import DType
from converters.derive.lora.scales import recorded_alpha
from converters.mapping.language import catalog
from converters.mapping.language.spec import Spec
from converters.mapping.resolve.config import Purpose, RunConfig, Settings
from converters.planning import model_files, train_config
from converters.planning.model_files import ModelFiles
from converters.planning.options import Options
from converters.planning.train_config import TrainConfig
from converters.sources import Checkpoint


@dataclass(frozen=True)
class Request:
    """The files are read once, so that one request serves all the steps of a batch, on any node."""

    options: Options
    # None if the mapping is to be detected.
    spec: Spec | None
    model_files: ModelFiles
    purpose: Purpose = Purpose.EXPORT
    # False only to plan an export again that kept its quantized weights as they were stored.
    dequantizes: bool = True
    # An export of version 0.1.0 is planned again, so the weights have the names and shapes that it gave them.
    is_of_first_release: bool = False
    # From --train-config.
    run: TrainConfig | None = None

    @classmethod
    def of(cls, options: Options) -> "Request":
        spec = None if options.mapping is None else catalog.load(options.mapping)
        given = model_files.load(options.config)
        if options.tokenizer is not None:
            given = model_files.with_tokenizer(given, options.tokenizer)
        run = train_config.load(options, given.config)
        if run and not spec:
            spec = catalog.load(run.mapping)
        return cls(options, spec, given, run=run)

    @property
    def dtype(self) -> DType | None:
        """What --dtype casts the floats to."""
        return dtypes.parse(self.options.dtype) if self.options.dtype else None

    def for_checkpoint(self, checkpoint: Checkpoint) -> "Request":
        """The request with the run's LoRA alpha as --lora-alpha, if nothing else gives one.

        As an option it gets recorded, so `verify --source` does not need the run's settings again.
        """
        options = self.options
        if not self.run or not self.run.lora_alpha or options.lora_alpha or options.lora_scale:
            return self
        if recorded_alpha(checkpoint.custom_metadata()):
            return self
        return replace(self, options=replace(options, lora_alpha=self.run.lora_alpha))

    def settings_with(self, given: ModelFiles) -> Settings:
        """All that the user says about the config."""
        from_run = self.run.config if self.run else RunConfig()
        return Settings(given.config, self.options.set, self.purpose, given.tokenizer, from_run)

    def files_for(self, spec: Spec, checkpoint: Checkpoint) -> ModelFiles:
        """The config and the files to copy: the user's, or else those that lie beside the checkpoint."""
        if checkpoint.hugging_face_base:
            return self.files_of_base(checkpoint)
        if checkpoint.is_hugging_face and spec.config.is_published:
            return model_files.with_those_of_model(self.model_files, checkpoint.folder)
        return model_files.with_those_beside(self.model_files, (checkpoint.base or checkpoint).folder, spec.beside)

    def files_of_base(self, checkpoint: Checkpoint) -> ModelFiles:
        """The user's config and files, or else those of a Hugging Face base."""
        if base := checkpoint.hugging_face_base:
            return model_files.with_those_of_model(self.model_files, base.folder)
        return self.model_files

"""Keras 3 calls a depthwise kernel `kernel`, although its axes differ. Only the model's config shows which it is."""

from converters.sources.keras_models.average_names import Path
from converters.sources.keras_models.classes import conventions
from converters.sources.keras_models.config import SavedObject

_DEPTHWISE_KERNEL = "depthwise_kernel"


class DepthwiseLayers:
    def __init__(self, config: SavedObject | None) -> None:
        layers = list(config.descendants()) if config else []
        depthwise = {layer.name for layer in layers if _is_depthwise(layer)}
        # Layers of two nested models may have one name.
        self._names = depthwise - {layer.name for layer in layers if not _is_depthwise(layer)}

    def renamed(self, path: Path) -> Path:
        """A variable's path, with Keras 2's name for a depthwise kernel."""
        if len(path) > 1 and path[-1] == "kernel" and path[-2] in self._names:
            return (*path[:-1], _DEPTHWISE_KERNEL)
        return path


def _is_depthwise(layer: SavedObject) -> bool:
    layer_class = conventions().class_called(layer.class_name)
    return layer_class is not None and any(variable.name == _DEPTHWISE_KERNEL for variable in layer_class.variables)

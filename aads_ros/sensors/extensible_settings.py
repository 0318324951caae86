"""Settings to which sensor types add keys."""

from types import GenericAlias
from typing import Any, Self

from pydantic import (
    ConfigDict,
    ModelWrapValidatorHandler,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from aads_ros.files import Settings
from aads_ros.sensors.registry import SensorType, load_sensor_types


class ExtensibleSettings(Settings):
    """Settings that accept the keys of every registered sensor type, and no other extra key."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def get_extension_fields(cls, sensor_type: SensorType) -> dict[str, object]:
        """Return the type annotation of each key that `sensor_type` adds."""
        raise NotImplementedError

    @model_validator(mode="wrap")
    @classmethod
    def _validate_extensions(
        cls, values: object, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        """Validate the sensor types' keys in `values`, and pass the others to `handler`."""
        if not isinstance(values, dict) or values.keys() <= cls.model_fields.keys():
            return handler(values)
        extensions: dict[str, object] = {}
        for sensor_type in load_sensor_types():
            for key, annotation in cls.get_extension_fields(sensor_type).items():
                if key in values and key not in cls.model_fields:
                    # Validated as a dictionary, so that an error's location starts with the key.
                    mapping_type: Any = GenericAlias(dict, (str, annotation))
                    adapter = TypeAdapter(mapping_type)
                    extensions |= adapter.validate_python({key: values[key]}, context=info.context)
        settings = handler({key: value for key, value in values.items() if key not in extensions})
        object.__setattr__(settings, "__pydantic_extra__", extensions)
        return settings

"""Where an imported network's weights came from, so that they can be written back."""

import math
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from tsengine.errors import InputError, check_choice

Framework = Literal["torch", "keras"]


class Piece(NamedTuple):
    """The weights from `offset` on are this strided view of the model's flattened `tensor`."""

    offset: int
    tensor: str
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def positions(self) -> Tensor:
        at = torch.tensor(self.start, device="cpu")
        for size, stride in zip(self.shape, self.strides, strict=True):
            at = at[..., None] + stride * torch.arange(size, device="cpu")
        return at.flatten()


@dataclass(frozen=True)
class Origin:
    """Plain data, which a model file holds as JSON."""

    framework: Framework
    #: Of all the model's parameters, and of the buffers that the network holds, by name.
    shapes: dict[str, tuple[int, ...]]
    pieces: tuple[Piece, ...]
    #: For a tensor that stands for a normalised weight: its magnitude, and the axes of the norm.
    weight_norms: dict[str, tuple[str, tuple[int, ...]]]
    #: The parameters from which the model computes a weight that the network trains directly.
    computed: tuple[str, ...]
    #: The checksums of the tensors whose values at the import are built into the network.
    assumed: dict[str, int]

    @classmethod
    def from_json(cls, fields: Any, parameter_count: int) -> Self:
        try:
            origin = cls(
                fields["framework"],
                {name: _integers(shape) for name, shape in fields["shapes"].items()},
                tuple(
                    Piece(int(offset), name, int(start), _integers(shape), _integers(strides))
                    for offset, name, start, shape, strides in fields["pieces"]
                ),
                {v: (g, _integers(axes)) for v, (g, axes) in fields["weight_norms"].items()},
                tuple(map(str, fields["computed"])),
                {name: int(number) for name, number in fields["assumed"].items()},
            )
            origin._check(parameter_count)
        except (KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"not a record of an imported model: {error!r}") from error
        return origin

    def _check(self, parameter_count: int) -> None:
        check_choice("framework", self.framework, ("torch", "keras"))
        for piece in self.pieces:
            ends = [(n - 1) * step for n, step in zip(piece.shape, piece.strides, strict=True)]
            low, high = (piece.start + sum(pick(end, 0) for end in ends) for pick in (min, max))
            room = 2 * math.prod(self.shapes[piece.tensor])  # a complex number has two parts
            in_row = 0 <= piece.offset <= parameter_count - piece.size
            if not (in_row and 0 <= low <= high < room and min(piece.shape, default=1) > 0):
                raise InputError(f"{piece} lies outside the weights")
        for direction, (magnitude, axes) in self.weight_norms.items():
            shape = self.shapes[direction]
            kept = [size for axis, size in enumerate(shape) if axis not in axes]
            fits = math.prod(kept) == math.prod(self.shapes[magnitude])
            if not (fits and len(kept) + len(axes) == len(shape)):
                raise InputError(f"{magnitude} is not the norm of {direction}")

    def write(self, row: Tensor, model: object) -> None:
        """Copies one model's weights into `model`, and changes nothing if any cannot be."""
        tensors = self._tensors_of(model)
        if self.computed:
            raise InputError(
                f"the model computes a weight from {', '.join(self.computed)}, and the network "
                "holds only the result, which cannot be written back: make that weight a plain, "
                "registered parameter (as by prune.remove, remove_parametrizations or a "
                "ModuleList), and import it again"
            )
        values = self._new_values(row.detach().cpu().double(), tensors)
        self._check_assumed({**tensors, **values})
        if self.framework == "keras":
            _assign_keras(model, values)
            return
        for name, value in values.items():
            with torch.inference_mode(tensors[name].is_inference()), torch.no_grad():
                tensors[name].copy_(value)

    def _check_assumed(self, tensors: Mapping[str, Tensor]) -> None:
        """One that is missing is a cache, which the model has yet to fill."""
        present = sorted(self.assumed.keys() & tensors.keys())
        if changed := [name for name in present if checksum(tensors[name]) != self.assumed[name]]:
            raise InputError(
                f"the network has the values of {', '.join(changed)} built in as they were at the "
                "import, and the model would have others. That happens to indices, masks, tensors "
                "that are not registered or that share their memory, and values read by item(): "
                "copy to the imported model itself, or freeze those that training changes"
            )

    def _tensors_of(self, model: object) -> Mapping[str, Tensor]:
        if (found := framework_of(model)) != self.framework:
            kind = {"torch": "torch.nn.Module", "keras": "Keras model"}[self.framework]
            raise (InputError if found else TypeError)(
                f"the network was imported from a {kind}, got {type(model).__name__}"
            )
        if self.framework == "keras":
            parameters = tensors = keras_tensors(model)
        else:
            assert isinstance(model, nn.Module)
            parameters, tensors = dict(model.named_parameters()), torch_tensors(model)
        if any(nn.parameter.is_lazy(x) or x.is_meta for x in parameters.values()):
            raise InputError("the model's parameters hold no values yet: run it once first")
        differences = [f"it has a further {name}" for name in parameters.keys() - self.shapes]
        for name, shape in self.shapes.items():
            if name not in tensors:
                differences.append(f"it has no {name}")
            elif tensors[name].shape != shape:
                differences.append(f"its {name} is {list(tensors[name].shape)}, not {list(shape)}")
        if differences:
            shown = "; ".join(sorted(differences)[:5]) + "; and more" * (len(differences) > 5)
            raise InputError(
                f"this {type(model).__name__} is not the model that was imported: {shown}"
            )
        return tensors

    def _new_values(self, row: Tensor, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        values = {}
        for name in {piece.tensor for piece in self.pieces}:
            dtype = torch.promote_types(tensors[name].dtype, torch.float64)
            values[name] = tensors[name].detach().to("cpu", dtype, copy=True).contiguous()
        for piece in self.pieces:
            flat, at = flat_parts(values[piece.tensor]), piece.positions()
            if at.max() >= len(flat):
                raise InputError(f"the model's {piece.tensor} must be complex, as it was")
            flat[at] = row[piece.offset : piece.offset + piece.size]
        for direction in self.weight_norms.keys() & values.keys():
            magnitude, axes = self.weight_norms[direction]
            norm = torch.linalg.vector_norm(values[direction], dim=axes, keepdim=True)
            values[direction] = values[direction].where(norm != 0, 1)  # zeros have no direction
            values[magnitude] = norm.view(self.shapes[magnitude])
        return values


def _integers(numbers: Any) -> tuple[int, ...]:
    return tuple(map(int, numbers))


def flat_parts(x: Tensor) -> Tensor:
    """The view of a contiguous tensor in which a `Piece` counts."""
    return (torch.view_as_real(x) if x.is_complex() else x).view(-1)


def checksum(x: Tensor) -> int:
    """Of the values in single precision, so that it survives a change of dtype or device."""
    single = x.detach().to("cpu", torch.complex64 if x.is_complex() else torch.float32)
    return zlib.crc32(single.to_dense().numpy(force=True).tobytes())


def framework_of(model: object) -> Framework | None:
    keras = sys.modules.get("keras")  # whoever has a Keras model has imported Keras
    if keras is not None and isinstance(model, keras.Model):
        return "keras"
    return "torch" if isinstance(model, nn.Module) else None


def torch_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Its parameters, its buffers, and the tensors that are plain attributes."""
    plain = {
        f"{path}.{name}".lstrip("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, Tensor)
    }
    return plain | dict(module.named_buffers()) | dict(module.named_parameters())


def keras_tensors(model: Any) -> dict[str, Tensor]:
    return {name: keras_tensor(variable) for name, variable in keras_variables(model).items()}


def keras_variables(model: Any) -> dict[str, Any]:
    """By position, since Keras numbers the layers of each new instance anew."""
    return {f"weights[{position}]": variable for position, variable in enumerate(model.weights)}


def keras_layers(model: Any) -> list[Any]:
    """At any depth. `model.layers` does not look inside a layer."""
    return list(model._flatten_layers())


def keras_tensor(value: Any) -> Tensor:
    """A variable or a tensor of any Keras backend. With torch's, it shares the memory."""
    value = getattr(value, "value", value)
    if isinstance(value, Tensor):
        return value.detach()
    return torch.tensor(sys.modules["keras"].ops.convert_to_numpy(value), device="cpu")


def _assign_keras(model: Any, values: Mapping[str, Tensor]) -> None:
    variables = keras_variables(model)
    for name, value in values.items():
        variables[name].assign(value.numpy())
    for layer in keras_layers(model):
        if hasattr(layer, "adapt_mean"):  # a Normalization keeps a copy of its statistics
            layer.finalize_state()

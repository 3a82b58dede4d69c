"""A pretend GPU that computes on the CPU, and objects where a real one would.

It refuses to mix devices, to hand NumPy a device's tensor, and to wait for the device
while a graph is captured. A graph records its operations and replays them on the same
memory. A capture that fails leaves the generator stuck, as in older versions of torch.
Apple's kind also refuses float64 and asynchronous copies. Streams, the allocator, cuDNN
and half precision are not modelled.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo  # optimizers import it on first use, and it looks for real devices
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from skal.nets import runtime, step

aten = torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def is_on_device(tensor):
    return getattr(storage(tensor), "is_pretend", False)


@contextmanager
def really():
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


class PretendDevice:
    def __init__(self, kind):
        self.kind = kind
        self.n_replays = 0
        self.recording = None  # the graph that is being captured
        self.is_generator_capturing = False
        self.destination = None  # whether new tensors go to the device, if the caller said

    def wait(self, what):
        if self.recording is not None:
            self.recording.is_broken = True
            raise RuntimeError(f"{what} is not permitted while a stream is capturing")

    def draw(self):
        if self.is_generator_capturing and self.recording is None:
            raise RuntimeError("Offset increment outside graph capture")

    def create(self, on_device, function, *args, **kwargs):
        with patch.object(self, "destination", on_device):
            return function(*args, **kwargs)

    def move(self, tensor, to_device):
        if is_on_device(tensor) == to_device:
            return tensor
        self.wait("a copy between host and device")
        return self.create(to_device, tensor.clone)

    @contextmanager
    def capture(self, graph, **options):
        graph.capture_begin()
        try:
            yield
        finally:
            graph.capture_end()

    @contextmanager
    def plugged_in(self):
        stream = SimpleNamespace(wait_stream=lambda other: None)
        group = torch.optim.Optimizer._group_tensors_by_device_and_dtype

        def regroup(lists, *args, **kwargs):  # the original is C++, and sees the CPU
            groups = group(lists, *args, **kwargs)
            return {(lists[0][0].device, key[1]): value for key, value in groups.items()}

        generator = dict.fromkeys(
            ["manual_seed", "get_rng_state", "set_rng_state"], lambda *args: None
        )
        cuda = {
            "is_available": lambda: True,
            "is_bf16_supported": lambda including_emulation=True: True,
            "is_current_stream_capturing": lambda: self.recording is not None,
            "mem_get_info": lambda device: (2**34, 2**34),
            "device": nullcontext,
            "stream": nullcontext,
            "Stream": lambda device: stream,
            "current_stream": lambda: stream,
            "CUDAGraph": lambda: Graph(self),
            "graph": self.capture,
        }
        replaced = [
            (getattr(torch, self.kind), generator | (cuda if self.kind == "cuda" else {})),
            (torch.accelerator, {"current_accelerator": lambda **options: None}),
            (
                torch.optim.Optimizer,
                {"_group_tensors_by_device_and_dtype": staticmethod(regroup)},
            ),
        ]
        with ExitStack() as stack:
            for owner, names in replaced:
                stack.enter_context(patch.multiple(owner, **names))
            stack.callback(runtime.fast_dtype.cache_clear)
            stack.callback(step._side_stream.cache_clear)
            with PythonCalls(self), Operations(self):
                yield self


class PythonCalls(TorchFunctionMode):
    """Answers where a tensor is, and carries out the calls that name a device."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        device, name, kwargs = self.device, function.__name__, kwargs or {}
        if name == "__get__" and is_on_device(args[0]):
            answers = {
                "device": torch.device(device.kind, 0),
                "is_cpu": False,
                f"is_{device.kind}": True,
            }
            if (attribute := getattr(function.__self__, "__name__", "")) in answers:
                return answers[attribute]
        if name in ("numpy", "__array__") and is_on_device(args[0]):
            raise TypeError(f"can't convert {device.kind}:0 device type tensor to numpy")
        if name == "tolist" and is_on_device(args[0]):
            device.wait(name)
        if name in ("cpu", device.kind):
            return device.move(args[0], name != "cpu")
        if name == "to":
            return self.to(*args, **kwargs)
        if name == "_parse_to" or str(kwargs.get("device") or "meta") == "meta":
            return function(*args, **kwargs)
        on_device = torch.device(kwargs["device"]).type == device.kind
        kwargs = {**kwargs, "device": "cpu"}
        if name in ("tensor", "as_tensor", "asarray"):
            return device.move(function(*args, **kwargs), on_device)
        return device.create(on_device, function, *args, **kwargs)

    def to(self, tensor, *args, copy=False, **kwargs):
        if args and torch.is_tensor(args[0]):
            return self.device.move(tensor.to(args[0].dtype), is_on_device(args[0]))
        target, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        assert not (non_blocking and self.device.kind == "mps"), "the source may be freed"
        tensor = tensor.to(dtype=dtype, memory_format=layout or torch.preserve_format)
        return self.device.move(tensor, target.type != "cpu") if target else tensor


class Operations(TorchDispatchMode):
    """Checks the devices of each operation's inputs, and places its outputs."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        device, kwargs = self.device, kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs = tensors((args, kwargs))
            # The backward pass makes tensors from C++, which knows of no device.
            on_device = torch._C._current_graph_task_id() != -1
            if not on_device and (on_device := any(map(is_on_device, inputs))):
                self.check(operation.overloadpacket, inputs)
            if device.recording is not None:
                written = device.recording.back_up(operation, args)
            result = operation(*args, **kwargs)
            known = {storage(tensor)._cdata for tensor in inputs}
            is_new = [storage(tensor)._cdata not in known for tensor in tensors(result)]
            on_device = on_device if device.destination is None else device.destination
            if on_device and torch.Tag.nondeterministic_seeded in operation.tags:
                device.draw()
            for tensor, new in zip(tensors(result), is_new, strict=True):
                if new and on_device:
                    if device.kind == "mps" and tensor.dtype == torch.float64:
                        raise TypeError("The MPS framework doesn't support float64.")
                    storage(tensor).is_pretend = True
            if device.recording is not None and (written or any(is_new)):
                device.recording.add(operation, args, kwargs, result, is_new)
            return result

    def check(self, operation, inputs):
        if operation in WAITING:
            self.device.wait(operation)
        if any(t.dim() and t.numel() and not is_on_device(t) for t in inputs):
            is_lookup = operation in INDEXING and is_on_device(inputs[0])
            if not (is_lookup or operation is aten.copy_):
                raise RuntimeError(f"{operation} expected all tensors on the same device")
            self.device.wait("a copy between host and device")


class Graph:
    def __init__(self, device):
        self.device, self.calls, self.backups = device, [], []
        self.is_broken = False

    def capture_begin(self, **options):
        self.device.recording, self.device.is_generator_capturing = self, True

    def capture_end(self):
        self.device.recording = None
        self.undo()  # a real capture runs nothing
        if self.is_broken:
            raise RuntimeError("operation failed due to a previous error during capture")
        self.device.is_generator_capturing = False

    def back_up(self, operation, args):
        """Remember what the operation is about to overwrite; tell whether it will."""
        written = [
            value
            for argument, value in zip(operation._schema.arguments, args, strict=False)
            if (argument.alias_info and argument.alias_info.is_write)
            or argument.name.startswith("running_")  # batch norm does not declare these
        ]
        self.backups += [(tensor, tensor.detach().clone()) for tensor in tensors(written)]
        return bool(tensors(written))

    def undo(self):
        with really():
            while self.backups:
                tensor, values = self.backups.pop()
                tensor.data.copy_(values)

    def add(self, operation, args, kwargs, result, is_new):
        if operation.namespace == "aten":
            call = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, result))
            self.calls.append((operation, *call, is_new))

    def replay(self):
        self.device.n_replays += 1
        with really():
            for operation, args, kwargs, recorded, is_new in self.calls:
                results = tensors(operation(*args, **kwargs))
                for old, new, copy in zip(tensors(recorded), results, is_new, strict=True):
                    if copy:
                        old.copy_(new)

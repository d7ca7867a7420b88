"""A device for tests, `other:0`, that computes on the CPU and refuses what CUDA refuses. Import it before all else.

Its tensors are the CPU's memory under another device's label, which DLPack can change without a copy. Every operator
is given a kernel that checks its arguments, labels them as the CPU's, and calls the CPU's own. That cannot be undone,
so only a process of its own may import this.
"""

import ctypes
from collections import Counter
from functools import partial

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

reads = Counter()  # by operator, the calls for which the host would have to wait


class Backend(backend_registration._DummyBackendModule):
    manual_seed = manual_seed_all = staticmethod(torch.default_generator.manual_seed)
    get_amp_supported_dtype = staticmethod(lambda: [torch.bfloat16])
    get_rng_state = staticmethod(lambda device=None: torch.get_rng_state())
    set_rng_state = staticmethod(lambda state, device=None: None)


backend_registration._setup_privateuseone_for_python_backend("other", Backend())
DEVICE = torch.device("other", 0)
_apply = torch.nn.Module._apply


def move(module, *arguments, **options):
    """As on CUDA, a weight that moves stays the same object. Swapping fails on one that a graph still refers to."""
    torch.__future__.set_swap_module_params_on_conversion(all(each.is_cpu for each in module.parameters()))
    return _apply(module, *arguments, **options)


torch.nn.Module._apply = move

_HOST, _OTHER = 1, 12  # DLPack's numbers for the two
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def labelled(tensor, label):
    capsule = torch._C._to_dlpack(tensor)
    device = (ctypes.c_int32 * 2).from_address(_address_of(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p))
    device[0], device[1] = label, 0
    return torch._C._from_dlpack(capsule)


def kernel(operator, *arguments, **options):
    name = operator.overloadpacket.__name__
    to_host = options.get("device") is not None and options["device"].type == "cpu"
    if name in ("copy_", "_to_copy"):
        reads[name] += to_host or (name == "copy_" and arguments[0].is_cpu)
    else:
        indices = arguments[1] if "index_put" in name or name == "index" else ()  # those may be the host's
        for tensor in tree_leaves([arguments, options]):
            is_host = isinstance(tensor, torch.Tensor) and tensor.is_cpu and not any(tensor is each for each in indices)
            if is_host and (tensor.ndim or (operator._schema.is_mutable and tensor is arguments[0])):
                raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
        if indices:
            reads[name] += any(each is not None and each.dtype == torch.bool and not each.is_cpu for each in indices)
        else:
            reads[name] += bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))
    given = {}

    def on_host(tensor):
        alias = tensor if tensor.is_cpu else labelled(tensor, _HOST)
        given[id(alias)] = tensor, alias
        return alias

    def returned(tensor):
        return given[id(tensor)][0] if id(tensor) in given else tensor if to_host else labelled(tensor, _OTHER)

    arguments, options = tree_map_only(torch.Tensor, on_host, (arguments, options))
    with torch._C._AutoDispatchBelowADInplaceOrView():
        result = operator(*arguments, **options | ({"device": torch.device("cpu")} if "device" in options else {}))
    return tree_map_only(torch.Tensor, returned, result)


def kernel_for(operator):
    """None where torch builds the operator from others."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    name = operator.overloadpacket.__name__
    if name == "resize_":
        return lambda tensor, size, **_: tensor if list(tensor.shape) == size else tensor.set_(tensor.new_empty(size))
    if (
        operator.is_view
        or torch.Tag.inplace_view in operator.tags
        or name in ("_unsafe_view", "is_set_to", "is_pinned")
    ):
        return partial(operator.redispatch, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)) if has("CPU") else None
    is_whole = has("CompositeExplicitAutograd") or has("CompositeExplicitAutogradNonFunctional")
    return partial(kernel, operator) if has("CPU") or (is_whole and not has("CompositeImplicitAutograd")) else None


_library = torch.library.Library("aten", "IMPL")
for _name in torch._C._dispatch_get_all_op_names():
    if _name.startswith("aten::"):
        _packet, _, _overload = _name.removeprefix("aten::").partition(".")
        if _kernel := kernel_for(_operator := getattr(getattr(torch.ops.aten, _packet), _overload or "default")):
            _library.impl(_operator, _kernel, "PrivateUse1")

_clone = torch.UntypedStorage.clone
torch.UntypedStorage.clone = lambda storage: (
    _clone(storage)
    if storage.device.type == "cpu"
    else torch.tensor([], dtype=torch.uint8).set_(storage.cpu()).to(DEVICE).untyped_storage()
)


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def trainer(**options):
    """A Trainer for this device, which Lightning does not know by name."""
    return Trainer(**options | {"accelerator": Accelerator(), "devices": 1, "strategy": SingleDeviceStrategy(DEVICE)})


def choose(patch):
    """Makes mdm's commands take this device, as they would take a GPU."""
    patch.setattr("mdm.system.cluster.hardware", lambda settings: ("other", 1))
    patch.setattr("mdm.training.in_folder.Trainer", trainer)

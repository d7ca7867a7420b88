"""Train masked diffusion models on reasoning tasks, and find out whether they reason.

The names in `__init__.pyi`, and `mdm.testing`, are the public interface. They load on first use, because
importing torch takes seconds and `mdm --help` should not.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

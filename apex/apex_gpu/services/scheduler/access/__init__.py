"""Which of its parameters a kernel reads and writes through, from its machine code."""

from apex_gpu.services.scheduler.access.analyzer import Analyzer
from apex_gpu.services.scheduler.access.result import Access, Barrier, Base, Result

__all__ = ["Access", "Analyzer", "Barrier", "Base", "Result"]

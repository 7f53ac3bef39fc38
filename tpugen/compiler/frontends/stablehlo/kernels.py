"""The calls that stand for Pallas's kernels. XLA carries only their numbers."""

from tpugen.compiler.frontends.pallas.importing import import_kernel
from tpugen.compiler.frontends.stablehlo.registry import KERNEL, Context, operation
from tpugen.compiler.ir.types import require
from tpugen.compiler.ir.value import Value


@operation(KERNEL, moves=True)
def kernel(c: Context, *operands: Value) -> list[Value]:
    job, attributes = c.job, c.instruction.attributes
    require(job.kernels, "a kernel comes only through tpugen.jax.jit")
    own = job.kernels[
        int((attributes.get("mhlo.backend_config") or attributes["backend_config"])["number"])
    ]
    return import_kernel(own, c.declared(operands), job.partition, job.chips, exact=job.exact)

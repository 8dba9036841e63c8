"""A finely sampled pencil-beam dose, to compare the operator and the collapsed cones with."""

from anatomyrt.dose.engine.fields import CPU_BLOCK
from anatomyrt.dose.engine.operator import FINE_PLANE_STEPS, PencilBeam, Planes


class FinePencilBeam(PencilBeam):
    def dose(self, grid, fluence):
        """Gy at every point, with no matrix."""
        planes = Planes(self.model, grid, len(self.fields), FINE_PLANE_STEPS, self.device)
        values = planes.forward(fluence)
        dose = self.device.xp.zeros(self._points.shape[1], "f4")
        block = len(dose) if self.device.is_gpu else CPU_BLOCK // 4
        for first in range(0, len(dose), block):
            part = slice(first, first + block)
            for number in range(len(self.fields)):
                for places, weights in self._stencil(planes, number, part):
                    dose[part] += values.take(places) * weights
        return self.device.to_host(dose)

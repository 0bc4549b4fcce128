//! The signals by which jobs are judged: how each is summed up, and how evidence words it.

use crate::words::{amount, percent};

#[derive(Clone, Copy, PartialEq)]
pub struct Probe {
    pub signal: &'static str,
    /// What evidence calls it.
    pub name: &'static str,
    pub is_of_node: bool,
    pub is_counter: bool,
    pub combine: Combine,
    unit: Unit,
}

/// How the series of one subject become one number.
#[derive(Clone, Copy, PartialEq)]
pub enum Combine {
    Mean,
    Sum,
    Highest,
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Share,
    /// A value is divided by the number.
    Named(f64, &'static str),
}

const GIGABYTES: Unit = Unit::Named(1e9, " GB/s");
const EVENTS: Unit = Unit::Named(1.0, " a second");

const fn of_gpu(signal: &'static str, name: &'static str, unit: Unit) -> Probe {
    Probe { signal, name, is_of_node: false, is_counter: false, combine: Combine::Mean, unit }
}

const fn of_node(signal: &'static str, name: &'static str, combine: Combine, unit: Unit) -> Probe {
    Probe { signal, name, is_of_node: true, is_counter: false, combine, unit }
}

const fn rate(probe: Probe) -> Probe {
    Probe { is_counter: true, ..probe }
}

pub const UTILISATION: Probe = of_gpu("utilisation", "utilisation", Unit::Named(1.0, "%"));
pub const ENGINE: Probe = of_gpu("engine_activity", "engine activity", Unit::Share);
pub const SM: Probe = of_gpu("sm_activity", "SM activity", Unit::Share);
pub const TENSOR: Probe = of_gpu("tensor_activity", "tensor activity", Unit::Share);
pub const MEMORY: Probe = of_gpu("memory_activity", "memory activity", Unit::Share);
pub const FP32: Probe = of_gpu("fp32_activity", "FP32 activity", Unit::Share);
pub const FP64: Probe = of_gpu("fp64_activity", "FP64 activity", Unit::Share);
pub const POWER: Probe = of_gpu("power", "power", Unit::Named(1.0, " W"));
pub const CLOCK: Probe = of_gpu("clock", "SM clock", Unit::Named(1.0, " MHz"));
pub const TEMPERATURE: Probe = of_gpu("temperature", "temperature", Unit::Named(1.0, " °C"));
pub const THROTTLING: Probe = rate(of_gpu("thermal_throttling", "throttling for heat", Unit::Share));
pub const PCIE_IN: Probe = of_gpu("pcie_received", "PCIe in", GIGABYTES);
pub const PCIE_OUT: Probe = of_gpu("pcie_sent", "PCIe out", GIGABYTES);
pub const PCIE_REPLAYS: Probe = rate(of_gpu("pcie_replays", "PCIe replays", EVENTS));
pub const NVLINK: Probe = of_gpu("nvlink_sent", "NVLink out", GIGABYTES);
pub const NVLINK_COUNTER: Probe = rate(of_gpu("nvlink_counter", "NVLink's counter", EVENTS));
pub const STEP_TIME: Probe = of_gpu("training_step_seconds", "step time", Unit::Named(1.0, " s"));
pub const SENT: Probe = rate(of_node("network_sent", "fabric out", Combine::Sum, GIGABYTES));
pub const LINK_RATE: Probe = of_node("link_rate", "link rate", Combine::Sum, GIGABYTES);
pub const LINK_ERRORS: Probe = rate(of_node("link_errors", "link errors", Combine::Sum, EVENTS));
pub const CONGESTION: Probe = rate(of_node(
    "link_congestion",
    "congestion",
    Combine::Highest,
    Unit::Named(1e6, " million ticks a second"),
));
pub const BUS_BANDWIDTH: Probe =
    of_node("collective_bandwidth", "NCCL's bus bandwidth", Combine::Mean, GIGABYTES);
pub const COLLECTIVE_TIME: Probe =
    of_node("collective_time", "time in a collective", Combine::Mean, Unit::Named(1e-3, " ms"));
pub const CPU_IDLE: Probe = rate(of_node("cpu_idle", "idle CPU", Combine::Mean, Unit::Share));
pub const CPU_PRESSURE: Probe = rate(of_node("cpu_pressure", "CPU pressure", Combine::Mean, Unit::Share));
pub const IO_PRESSURE: Probe = rate(of_node("io_pressure", "I/O pressure", Combine::Mean, Unit::Share));
pub const MEMORY_PRESSURE: Probe =
    rate(of_node("memory_pressure", "memory pressure", Combine::Mean, Unit::Share));
pub const DISK: Probe = rate(of_node("disk_busy", "busiest disk", Combine::Highest, Unit::Share));

impl Probe {
    pub fn value(self, value: f64) -> String {
        match self.unit {
            Unit::Share => percent(value),
            Unit::Named(_, "%") => percent(value / 100.0),
            Unit::Named(size, name) => format!("{}{name}", amount(value / size)),
        }
    }

    pub fn reading(self, value: f64) -> String {
        format!("{} {}", self.name, self.value(value))
    }
}

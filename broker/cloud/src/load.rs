//! How busy a broker is.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Shorter samples would take one burst of work for load.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(900);
/// The time in which the weight of earlier samples halves.
const HALF_LIFE: Duration = Duration::from_secs(2);

/// Measures when it is read, so that a broker that nobody asks needs no timer.
pub(crate) struct Gauge {
    cores: f64,
    sampled: Instant,
    spent: Duration,
    cpu_share: f64,
}

impl Gauge {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64);
        Self { cores, sampled: Instant::now(), spent: cpu_time(), cpu_share: 0.0 }
    }

    /// From 0 to 100: the share in use of the connections or of the processors, whichever is greater.
    pub(crate) fn read(&mut self, connections: usize, limit: usize) -> u8 {
        if self.sampled.elapsed() >= SHORTEST_SAMPLE {
            self.sample(Instant::now(), cpu_time());
        }
        self.figure(connections, limit)
    }

    fn sample(&mut self, now: Instant, spent: Duration) {
        let elapsed = now - self.sampled;
        let share = spent.saturating_sub(self.spent).div_duration_f64(elapsed) / self.cores;
        self.cpu_share = share + (self.cpu_share - share) * 0.5_f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        (self.sampled, self.spent) = (now, spent);
    }

    fn figure(&self, connections: usize, limit: usize) -> u8 {
        let share = self.cpu_share.max(connections as f64 / limit.max(1) as f64);
        (share.min(1.0) * 100.0).round() as u8
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_load_is_that_of_the_scarcer_resource() {
        let start = Instant::now();
        let mut gauge = Gauge { cores: 4.0, sampled: start, spent: Duration::ZERO, cpu_share: 0.0 };
        assert_eq!([gauge.figure(0, 10), gauge.figure(3, 10), gauge.figure(20, 10)], [0, 30, 100]);

        gauge.sample(start + Duration::from_secs(60), Duration::from_secs(120));
        assert_eq!([gauge.figure(3, 10), gauge.figure(7, 10)], [50, 70]);

        gauge.sample(start + Duration::from_secs(62), Duration::from_secs(120));
        assert_eq!(gauge.figure(0, 10), 25);
    }
}

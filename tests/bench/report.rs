//! Samples, and the table of results.

use std::fmt;

#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) * percent).div_ceil(100)]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// Each over its partner, which was taken beside it.
    pub fn over(&self, floor: &Self) -> Self {
        self.0.iter().zip(&floor.0).map(|(own, floor)| own / floor).collect()
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        Self(samples.into_iter().collect())
    }
}

/// The median, then the least and the most.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(2);
        write!(
            f,
            "{:.digits$} ({:.digits$} to {:.digits$})",
            self.median(),
            self.percentile(0),
            self.percentile(100)
        )
    }
}

#[derive(Default)]
pub struct Report(Vec<String>);

impl Report {
    pub fn row(&mut self, measure: &str, result: String, target: &str, met: bool) {
        self.add(format!("| {measure} | {result} | {target} | {} |", if met { "met" } else { "**missed**" }));
    }

    /// A row that has no target.
    pub fn figure(&mut self, measure: &str, result: String) {
        self.add(format!("| {measure} | {result} | | |"));
    }

    fn add(&mut self, row: String) {
        eprintln!("{row}");
        self.0.push(row);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "\n| Measure | Median (least to most) | Target | |\n|---|---|---|---|\n{}",
            self.0.join("\n")
        )
    }
}

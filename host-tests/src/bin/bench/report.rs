//! Tables of medians, and the chart.

use std::fmt::Write;

/// Rows in the order that they first appeared, each with every round's figures.
pub struct Table<const N: usize> {
    title: String,
    columns: [&'static str; N],
    rows: Vec<(String, Vec<[f64; N]>)>,
}

impl<const N: usize> Table<N> {
    pub fn new(title: &str, columns: [&'static str; N]) -> Self {
        Self { title: title.into(), columns, rows: Vec::new() }
    }

    pub fn add(&mut self, name: &str, figures: [f64; N]) {
        eprintln!("{name}: {}", figures.map(number).join(", "));
        match self.rows.iter_mut().find(|(known, _)| known == name) {
            Some((_, rounds)) => rounds.push(figures),
            None => self.rows.push((name.into(), vec![figures])),
        }
    }

    pub fn print(&self) {
        println!("\n| {} | {} |\n|---|{}", self.title, self.columns.join(" | "), "--:|".repeat(N));
        for (name, rounds) in &self.rows {
            let cell = |column| match spread(rounds, column) {
                [_, median, _] if rounds.len() == 1 || median.is_nan() => number(median),
                [low, median, high] => {
                    format!("{} ({}–{})", number(median), number(low), number(high))
                }
            };
            println!("| {name} | {} |", (0..N).map(cell).collect::<Vec<_>>().join(" | "));
        }
    }

    /// A bar for each row's first figure.
    pub fn chart(&self) -> String {
        let bars: Vec<_> = self
            .rows
            .iter()
            .map(|(name, rounds)| (name.replace('`', ""), spread(rounds, 0)[1]))
            .collect();
        let (most, height) =
            (bars.iter().map(|bar| bar.1).fold(0.0, f64::max), 52 + 30 * bars.len());
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{height}' font-family='sans-serif' font-size='14'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='12' y='24' font-weight='bold'>{}: {}</text>\n",
            self.title, self.columns[0]
        );
        for (index, (name, value)) in bars.iter().enumerate() {
            let (y, width) = (42 + 30 * index, (400.0 * value / most).round());
            let colour = if name.starts_with("serve") { "#1f6feb" } else { "#9aa4af" };
            let _ = writeln!(
                svg,
                "<text x='280' y='{0}' text-anchor='end'>{name}</text><rect x='290' y='{y}' width='{width}' height='20' fill='{colour}'/>\
                 <text x='{1}' y='{0}'>{2}</text>",
                y + 15,
                width + 298.0,
                number(*value)
            );
        }
        svg + "</svg>\n"
    }
}

/// The lowest, the median and the highest.
fn spread<const N: usize>(rounds: &[[f64; N]], column: usize) -> [f64; 3] {
    let mut values: Vec<_> = rounds.iter().map(|round| round[column]).collect();
    values.sort_by(f64::total_cmp);
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}

fn number(value: f64) -> String {
    match value {
        _ if value.is_nan() => String::new(),
        ..10.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

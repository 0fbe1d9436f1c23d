//! The README's chart: the headline figures as bars, each panel on its own linear scale from 0.

use crate::report::{Figure, READYGATE, Report, rounded};

const WIDTH: usize = 720;
const MARGIN: usize = 20;
const ROW: usize = 24;
const BARS_FROM: usize = 236;
const LONGEST_BAR: f64 = 390.0;

/// `None` if the run had no headline figure.
pub fn draw(report: &Report) -> Option<String> {
    let (mut body, mut y) = (String::new(), 0);
    for figure in report.figures.iter().filter(|figure| figure.headline) {
        body += &panel(figure, &mut y);
    }
    let (foot, height, machine) = (y + 32, y + 48, escape(&report.machine));
    (y > 0).then(|| {
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<title>readygate beside its baselines</title>
<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>
{body}<text x="{MARGIN}" y="{foot}" font-size="11" fill="#59636e">Shorter is better. {machine}.</text>
</svg>
"##
        )
    })
}

fn panel(figure: &Figure, y: &mut usize) -> String {
    *y += 34;
    let (title, unit) = (escape(&figure.title), escape(&figure.unit));
    let mut svg = format!(
        "<text x=\"{MARGIN}\" y=\"{y}\" font-size=\"14\" font-weight=\"bold\">{title}</text>\n"
    );
    let values = figure.values.iter().map(|value| value.1);
    let largest = values.fold(f64::MIN_POSITIVE, f64::max);
    for (label, value) in &figure.values {
        *y += ROW;
        let (colour, weight) = match label.as_str() {
            READYGATE => ("#0969da", "bold"),
            _ => ("#afb8c1", "normal"),
        };
        let length = (value / largest * LONGEST_BAR).ceil().max(1.0) as usize;
        let (label, value, top) = (escape(label), rounded(*value), *y - 13);
        let (left, right) = (BARS_FROM - 10, BARS_FROM + length + 8);
        svg += &format!(
            "<g font-weight=\"{weight}\"><text x=\"{left}\" y=\"{y}\" text-anchor=\"end\">{label}</text>\
             <rect x=\"{BARS_FROM}\" y=\"{top}\" width=\"{length}\" height=\"17\" fill=\"{colour}\"/>\
             <text x=\"{right}\" y=\"{y}\">{value} {unit}</text></g>\n"
        );
    }
    svg
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

//! readygate's own install and process.

mod certificates;
mod chart;
mod dashboard;
mod readme;
mod rights;
mod serving;
mod upgrade;

//! readygate's own install and process.

mod certificates;
mod chart;
mod dashboard;
mod rights;
mod serving;
mod upgrade;

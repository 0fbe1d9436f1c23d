//! The rule beside modelled traffic. Times are in milliseconds from the hook's start.

mod any_traffic;
mod cases;
mod model;

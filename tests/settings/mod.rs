//! What the labels and annotations ask for, and what the webhook makes of them.

mod examples;
mod injection;
mod required;

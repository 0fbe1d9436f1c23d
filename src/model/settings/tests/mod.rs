mod annotations;
mod plan;
mod probing;

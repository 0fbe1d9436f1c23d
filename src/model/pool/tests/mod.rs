mod record;
mod verdict;

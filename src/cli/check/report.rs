//! The checks' results. The types are the JSON output.

use serde::Serialize;

use crate::app::cli::output::{count, plain};

/// How many of a check's findings the text shows. The JSON has them all.
const SHOWN: usize = 20;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Passed,
    Skipped,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub id: &'static str,
    /// What is true if it passes.
    pub title: &'static str,
    /// The worst of its findings.
    pub result: Grade,
    pub findings: Vec<Remark>,
    /// It had something to look at. One that had not is left out, since to pass would prove nothing.
    #[serde(skip)]
    applies: bool,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Remark {
    pub result: Grade,
    pub message: String,
    /// What to do.
    pub advice: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Section {
    pub name: &'static str,
    pub checks: Vec<Check>,
}

#[derive(Debug, Serialize)]
pub struct Checklist {
    /// The worst of the checks.
    pub result: Grade,
    pub sections: Vec<Section>,
}

impl Check {
    pub fn new(id: &'static str, title: &'static str) -> Self {
        Self {
            id,
            title,
            result: Grade::Passed,
            findings: Vec::new(),
            applies: false,
        }
    }

    /// Notes that it has something to look at.
    pub fn looked(&mut self) {
        self.applies = true;
    }

    pub fn fail(&mut self, message: impl Into<String>, advice: impl Into<String>) {
        self.add(Grade::Failed, message.into(), Some(advice.into()));
    }

    pub fn warn(&mut self, message: impl Into<String>, advice: impl Into<String>) {
        self.add(Grade::Warning, message.into(), Some(advice.into()));
    }

    pub fn skip(&mut self, why: impl std::fmt::Display) {
        self.add(Grade::Skipped, format!("skipped: {why}"), None);
    }

    fn add(&mut self, result: Grade, message: String, advice: Option<String>) {
        let finding = Remark {
            result,
            message,
            advice,
        };
        (self.applies, self.result) = (true, self.result.max(result));
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    /// Advice that several findings in a row share is given once, after the last of them.
    fn text(&self) -> String {
        let sign = match self.result {
            Grade::Passed => '√',
            Grade::Skipped => '-',
            Grade::Warning => '‼',
            Grade::Failed => '×',
        };
        let mut text = format!("{sign} {}\n", self.title);
        let shown = &self.findings[..self.findings.len().min(SHOWN)];
        for alike in shown.chunk_by(|a, b| a.advice == b.advice) {
            for finding in alike {
                text += &format!("    {}\n", plain(&finding.message));
            }
            if let Some(advice) = alike.first().and_then(|finding| finding.advice.as_ref()) {
                text += &format!("    → {}\n", plain(advice));
            }
        }
        if self.findings.len() > SHOWN {
            text += &format!(
                "    and {} more, which -o json lists\n",
                self.findings.len() - SHOWN
            );
        }
        text
    }
}

impl Checklist {
    pub fn new(sections: impl IntoIterator<Item = (&'static str, Vec<Check>)>) -> Self {
        let mut report = Self {
            result: Grade::Passed,
            sections: Vec::new(),
        };
        for (name, mut checks) in sections {
            checks.retain(|check| check.applies);
            for check in &mut checks {
                check
                    .findings
                    .sort_by_key(|finding| std::cmp::Reverse(finding.result));
                report.result = report.result.max(check.result);
            }
            if !checks.is_empty() {
                report.sections.push(Section { name, checks });
            }
        }
        report
    }

    pub fn count(&self, result: Grade) -> usize {
        let checks = self.sections.iter().flat_map(|section| &section.checks);
        checks.filter(|check| check.result == result).count()
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for Section { name, checks } in &self.sections {
            let lines: String = checks.iter().map(Check::text).collect();
            text += &format!("{name}\n{}\n{lines}\n", "-".repeat(name.len()));
        }
        text + &format!(
            "{} passed, {} failed, {}, {} skipped\n",
            self.count(Grade::Passed),
            self.count(Grade::Failed),
            count(self.count(Grade::Warning), "warning"),
            self.count(Grade::Skipped)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_gives_shared_advice_once_and_leaves_out_what_was_not_looked_at() {
        let [mut sound, mut broken, idle] =
            ["sound", "broken", "idle"].map(|id| Check::new(id, id));
        sound.looked();
        broken.skip("no rights");
        broken.fail("one\nline", "mend it");
        broken.fail("two", "mend it");
        let report = Checklist::new([("pods", vec![sound, broken]), ("other", vec![idle])]);
        let lines = [
            "pods",
            "----",
            "√ sound",
            "× broken",
            "    one line",
            "    two",
            "    → mend it",
            "    skipped: no rights",
            "",
            "1 passed, 1 failed, 0 warnings, 0 skipped",
        ];
        assert_eq!(Vec::from_iter(report.text().lines()), lines);
        assert_eq!(report.result, Grade::Failed);
    }
}

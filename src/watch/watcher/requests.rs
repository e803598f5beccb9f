//! Carries out what the user asks for in the view.

use anyhow::{Context, Result, ensure};
use gpuleak_analysis::Axis;
use gpuleak_report::flame::Flamegraph;
use gpuleak_report::text::inert;
use gpuleak_tui::model::{Request, Update};

use super::Watcher;
use crate::launch::terminal::Remote;
use crate::run_folder;
use crate::watch::cursor::Cursor;

impl Watcher {
    pub fn answer(&mut self, request: Request) -> Option<Update> {
        self.carry_out(request)
            .unwrap_or_else(|error| Some(format!("{error:#}")))
            .map(|message| Update::Message(inert(&message)))
    }

    fn carry_out(&mut self, request: Request) -> Result<Option<String>> {
        let saved = |path: std::path::PathBuf| Ok(Some(format!("Saved {}", path.display())));
        match request {
            Request::Show(target) if target != self.target && target < self.assessment.targets.len() => {
                self.target = target;
                let (trace, device) = self.shown()?;
                let again = |cursor: &Option<Cursor>| {
                    Cursor::at(&cursor.as_ref()?.place.name.parse().ok()?, trace, device).ok()
                };
                let cursor = again(&self.cursor);
                self.compared = again(&self.compared);
                self.cursor = cursor;
            }
            Request::Show(_) => {}
            Request::Step { forward, long } => {
                let next = Cursor::step(self.cursor.as_ref(), forward, long, self.shown()?.0);
                ensure!(
                    next.is_some() || forward && self.assessment.is_running,
                    "There is no {} mark",
                    if forward { "later" } else { "earlier" }
                );
                self.cursor = next;
            }
            Request::GoTo(name) => {
                self.cursor =
                    Some(self.shown().and_then(|(trace, device)| Cursor::at(&name.parse()?, trace, device))?)
            }
            Request::GoToPlace(place) => {
                self.cursor =
                    Some(Cursor::near(place, self.axis, self.shown()?.0).context("There is no mark yet")?)
            }
            Request::ToggleAxis => {
                self.axis = if self.axis == Axis::Time { Axis::Events } else { Axis::Time }
            }
            Request::ToggleZoom => {
                self.is_zoomed ^= true;
                if self.is_zoomed && self.timeline(&self.here()?)?.1.is_none() {
                    self.is_zoomed = false;
                    return Ok(Some("There is no whole iteration here to zoom to".into()));
                }
            }
            Request::TogglePause => self.cursor = self.cursor.is_none().then(|| self.here()).transpose()?,
            Request::ToggleComparison => {
                self.compared = self.compared.is_none().then(|| self.here()).transpose()?;
                return Ok(self.compared.as_ref().map(|from| {
                    format!("Go to another mark, and the sites show the change from {}", from.place.name)
                }));
            }
            Request::Fold(folds) => self.folds = folds,
            Request::Mark => {
                ensure!(self.assessment.is_running, "The job has ended");
                self.shown()?;
                run_folder::request_mark(self.watched.folder())
                    .context("Cannot write to the run's folder")?;
                return Ok(Some("A user mark is being set".into()));
            }
            Request::SaveFlamegraph => {
                let (_, live_set) = self.live_set(&self.here()?)?;
                let graph = match &self.compared {
                    Some(from) => Flamegraph::against(&live_set, &self.live_set(from)?.1, &from.place.name),
                    None => Flamegraph::of(&live_set),
                };
                return saved(run_folder::write_in(
                    self.watched.folder(),
                    &live_set.file_stem(self.assessment.traces.len() > 1).replace(' ', ""),
                    "svg",
                    &graph.svg()?,
                )?);
            }
            Request::SaveScreen(svg) => {
                return saved(run_folder::write_in(self.watched.folder(), "screen", "svg", svg.as_bytes())?);
            }
            Request::Resize(columns, rows) => {
                self.output.resize(columns);
                if let Some(job) = self.running_job() {
                    job.resize((columns, rows));
                }
            }
            Request::Type(bytes) => {
                if let Some(job) = self.running_job() {
                    job.type_in(&bytes);
                }
            }
        }
        Ok(None)
    }

    fn running_job(&self) -> Option<&Remote> {
        self.remote.as_deref().filter(|_| self.assessment.is_running)
    }
}

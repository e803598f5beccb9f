//! Takes the terminal over, runs the view, and gives the terminal back whatever happens.

use std::io::{self, IsTerminal, stdout};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, panic};

use crossbeam_channel::{Receiver, Sender, TryRecvError};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};

use crate::app::{App, Choice};
use crate::model::{Request, Update};

const TICK: Duration = Duration::from_millis(30);
/// With no time at all, crossterm would not give the keys that it has read already.
const INSTANT: Duration = Duration::from_millis(1);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Session {
    pub app: App,
    pub updates: Receiver<Update>,
    pub requests: Sender<Request>,
    /// Whoever sets it closes the view.
    pub must_close: Arc<AtomicBool>,
}

pub fn check_terminal() -> Result<(), &'static str> {
    match env::var("TERM").as_deref() {
        _ if !stdout().is_terminal() => Err("the live view needs a terminal, and standard output is not one"),
        Ok("dumb") => Err("the live view needs a terminal that can move its cursor, and TERM is dumb"),
        _ => Ok(()),
    }
}

/// Columns and rows.
pub fn terminal_size() -> (u16, u16) {
    // `terminal::size` would run tput each time, on a terminal that has hung up.
    let size = terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
    size.map_or((80, 24), |size| (size.columns, size.rows))
}

fn give_back() {
    if IS_TAKEN.swap(false, SeqCst) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(stdout(), DisableMouseCapture, LeaveAlternateScreen, cursor::Show);
    }
}

impl Session {
    pub fn run(self) -> io::Result<Choice> {
        // On any thread, and before the message, which would go with the screen.
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            earlier(panic);
        }));
        terminal::enable_raw_mode()?;
        IS_TAKEN.store(true, SeqCst);
        let choice = execute!(stdout(), EnterAlternateScreen, EnableMouseCapture).and_then(|()| self.serve());
        give_back();
        choice
    }

    fn serve(mut self) -> io::Result<Choice> {
        // Its `drop` would panic on a terminal that has hung up.
        let mut terminal = std::mem::ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?);
        self.app.has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let mut size = (0, 0);
        let mut is_stale = true;
        while IS_TAKEN.load(SeqCst) && !self.must_close.load(SeqCst) && stdout().is_terminal() {
            loop {
                match self.updates.try_recv() {
                    Ok(update) => self.app.update(update),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(Choice::LetItGoOn),
                }
                is_stale = true;
            }
            // SIGWINCH may be another thread's to wait for.
            if std::mem::replace(&mut size, terminal_size()) != size {
                self.app.resize(size);
                is_stale = true;
            }
            if std::mem::take(&mut is_stale) {
                terminal.draw(|frame| self.app.draw(frame.buffer_mut()))?;
            }
            let mut wait = TICK;
            while event::poll(std::mem::replace(&mut wait, INSTANT))? {
                is_stale = true;
                if let Some(choice) = self.app.handle(event::read()?) {
                    return Ok(choice);
                }
            }
            for request in self.app.take_requests() {
                _ = self.requests.send(request);
            }
        }
        Ok(Choice::LetItGoOn)
    }
}

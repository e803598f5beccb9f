//! Keys and the mouse.

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode::{self, *};
use ratatui::crossterm::event::{
    Event, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};

use crate::app::{App, Choice, ClickTarget, Control, Mode, Order, PAGES, Page};
use crate::model::Request;
use crate::screenshot;

const ORDERS: [Order; 5] = [Order::Bytes, Order::Growth, Order::Blocks, Order::Age, Order::Place];
const PAGE_ROWS: isize = 10;

impl App {
    /// Returns a choice when the view is to close.
    pub fn handle(&mut self, event: Event) -> Option<Choice> {
        match event {
            Event::Key(KeyEvent { kind: KeyEventKind::Release, .. }) => None,
            Event::Key(KeyEvent { code: Char(letter), modifiers: KeyModifiers::CONTROL, .. }) => {
                self.control_key(letter)
            }
            Event::Key(key) => self.press(key.code),
            Event::Mouse(mouse) => {
                self.click(mouse);
                None
            }
            _ => None,
        }
    }

    fn control_key(&mut self, letter: char) -> Option<Choice> {
        match (letter, &self.mode) {
            (_, Mode::Typing) => self.requests.push(Request::Type(vec![letter as u8 & 0x1f])),
            ('c', Mode::Quitting) => return Some(Choice::StopJob),
            ('c', _) => return self.quit(),
            ('d' | 'f', _) => self.move_by(PAGE_ROWS),
            ('u' | 'b', _) => self.move_by(-PAGE_ROWS),
            _ => {}
        }
        None
    }

    pub fn press(&mut self, key: KeyCode) -> Option<Choice> {
        self.message = None;
        match (&mut self.mode, key) {
            (Mode::Quitting, Char('s')) => return Some(Choice::StopJob),
            (Mode::Quitting, Char('g')) => return Some(Choice::LetItGoOn),
            (Mode::Quitting, Esc | Char('n'))
            | (Mode::Searching, Enter)
            | (Mode::GoingTo(_) | Mode::Typing, Esc) => self.mode = Mode::Browsing,
            (Mode::Searching, Esc) => {
                self.mode = Mode::Browsing;
                self.search = String::new();
            }
            (Mode::Searching, _) => {
                edit(&mut self.search, key);
                self.rows[Page::Sites as usize] = 0;
            }
            (Mode::GoingTo(name), Enter) => {
                self.requests.push(Request::GoTo(std::mem::take(name)));
                self.mode = Mode::Browsing;
            }
            (Mode::GoingTo(name), _) => edit(name, key),
            (Mode::Typing, Char(character)) => {
                self.requests.push(Request::Type(character.to_string().into()))
            }
            (Mode::Typing, Enter) => self.requests.push(Request::Type(b"\r".into())),
            (Mode::Typing, Backspace) => self.requests.push(Request::Type(b"\x7f".into())),
            (Mode::Typing | Mode::Quitting, _) => {}
            (Mode::Help, Char('q' | '?'))
            | (Mode::Help | Mode::Finding(_) | Mode::Site(_), Esc | Enter | Backspace | Left | Char('h')) => {
                self.mode = Mode::Browsing
            }
            (_, Char('q')) => return self.quit(),
            _ => self.browse(key),
        }
        None
    }

    fn quit(&mut self) -> Option<Choice> {
        self.mode = Mode::Quitting;
        (self.control != Control::Launched || !self.run.is_running).then_some(Choice::LetItGoOn)
    }

    fn browse(&mut self, key: KeyCode) {
        let page = self.page as usize;
        let step = |forward, long| Request::Step { forward, long };
        let is_walking = self.page == Page::Flame && matches!(self.mode, Mode::Browsing);
        match key {
            Tab => self.turn_to(PAGES[(page + 1) % PAGES.len()].0),
            BackTab => self.turn_to(PAGES[(page + PAGES.len() - 1) % PAGES.len()].0),
            Char(digit @ '1'..='7') => self.turn_to(PAGES[digit as usize - '1' as usize].0),
            Down | Char('j') => self.move_by(1),
            Up | Char('k') => self.move_by(-1),
            PageDown => self.move_by(PAGE_ROWS),
            PageUp => self.move_by(-PAGE_ROWS),
            Home | Char('g') => self.move_by(-100_000),
            End | Char('G') => self.move_by(100_000),
            Left | Char('h') if is_walking => self.move_sideways(-1),
            Right | Char('l') if is_walking => self.move_sideways(1),
            Left | Char('h' | '[') => self.requests.push(step(false, false)),
            Right | Char('l' | ']') => self.requests.push(step(true, false)),
            Char(brace @ ('{' | '}')) => self.requests.push(step(brace == '}', true)),
            Char('p') => self.requests.push(Request::GoTo("peak".into())),
            Char(' ') => self.requests.push(Request::TogglePause),
            Char('c') => self.requests.push(Request::ToggleComparison),
            Char('m') => self.requests.push(Request::Mark),
            Char('d') => {
                let next = self.picture.as_ref().map_or(0, |picture| picture.target + 1);
                self.requests.push(Request::Show(next % self.run.targets.len().max(1)));
            }
            Char('f') => {
                self.requests.push(Request::Fold(self.is_unfolded));
                self.is_unfolded ^= true;
            }
            Char('w') if is_walking => self.requests.push(Request::SaveFlamegraph),
            Char('w') => {
                let svg = self.screenshot();
                self.requests.push(Request::SaveScreen(svg));
            }
            Char('s') => self.order = ORDERS[(self.order as usize + 1) % ORDERS.len()],
            Char('x') => self.requests.push(Request::ToggleAxis),
            Char('z') => self.requests.push(Request::ToggleZoom),
            Char('y') => self.shows_capacity ^= true,
            Char('i') if self.control == Control::Launched => {
                self.page = Page::Output;
                self.mode = Mode::Typing;
            }
            Char(':') => self.mode = Mode::GoingTo(String::new()),
            Char('/') => {
                self.mode = Mode::Searching;
                self.search = String::new();
            }
            Char('?') | F(1) => {
                self.mode = Mode::Help;
                self.scroll = 0;
            }
            Esc | Backspace => {
                self.search = String::new();
                self.zoom = 0;
            }
            Enter => self.open(),
            _ => {}
        }
    }

    pub fn screenshot(&mut self) -> String {
        let mut buffer = Buffer::empty(self.area);
        self.draw(&mut buffer);
        screenshot::svg(&buffer)
    }

    fn turn_to(&mut self, page: Page) {
        self.page = page;
        self.mode = Mode::Browsing;
    }

    fn move_by(&mut self, rows: isize) {
        match (&self.mode, self.page) {
            (Mode::Help | Mode::Finding(_) | Mode::Site(_), _) => {
                self.scroll = self.scroll.saturating_add_signed(rows)
            }
            (_, Page::Flame) if rows < 0 => {
                self.frame.truncate(self.frame.len().saturating_add_signed(rows));
                self.zoom = self.zoom.min(self.frame.len());
            }
            (_, Page::Flame) => {
                let below =
                    std::iter::successors(self.frames().last().copied(), |frame| frame.callees.first());
                let labels: Vec<_> =
                    below.skip(1).take(rows as usize).map(|frame| frame.label.clone()).collect();
                self.frame.extend(labels);
            }
            (_, page) => {
                self.rows[page as usize] =
                    self.row().saturating_add_signed(if page == Page::Output { -rows } else { rows })
            }
        }
    }

    fn move_sideways(&mut self, by: isize) {
        let frames = self.frames();
        let [.., caller, chosen] = frames[..] else { return };
        let index = caller.callees.iter().position(|callee| callee.label == chosen.label);
        if let Some(label) =
            index.and_then(|index| Some(caller.callees.get(index.checked_add_signed(by)?)?.label.clone()))
        {
            self.frame.pop();
            self.frame.push(label);
        }
    }

    fn open(&mut self) {
        let row = self.row();
        let findings = if self.page == Page::Overview { self.run.findings.len() } else { 0 };
        self.scroll = 0;
        match self.page {
            Page::Overview if row < findings => {
                self.requests.push(Request::Show(self.run.findings[row].target));
                self.mode = Mode::Finding(self.run.findings[row].clone().into());
            }
            Page::Overview | Page::Sites => {
                self.mode = self
                    .sites()
                    .get(row - findings)
                    .map_or(Mode::Browsing, |&site| Mode::Site(site.clone().into()))
            }
            Page::Flame => self.zoom = self.frame.len(),
            Page::Processes => {
                self.requests.push(Request::Show(row));
                self.page = Page::Overview;
            }
            Page::Roles => {
                let Some(label) = self.module_rows().get(row).map(|(found, _)| found.label.clone()) else {
                    return;
                };
                match self.opened_layers.iter().position(|opened| *opened == label) {
                    Some(index) => _ = self.opened_layers.remove(index),
                    None => self.opened_layers.push(label),
                }
            }
            Page::Segments | Page::Output => {}
        }
    }

    fn click(&mut self, mouse: MouseEvent) {
        match mouse.kind {
            MouseEventKind::ScrollDown => return self.move_by(1),
            MouseEventKind::ScrollUp => return self.move_by(-1),
            MouseEventKind::Down(MouseButton::Left) => {}
            _ => return,
        }
        let spot = self
            .click_targets
            .iter()
            .find(|(area, _)| area.contains((mouse.column, mouse.row).into()))
            .cloned();
        match spot {
            Some((_, ClickTarget::Tab(page))) => self.turn_to(page),
            Some((_, ClickTarget::Row(row))) if row == self.row() => self.open(),
            Some((_, ClickTarget::Row(row))) => self.rows[self.page as usize] = row,
            Some((_, ClickTarget::Heading(order))) => self.order = order,
            Some((_, ClickTarget::Frame(path))) if path == self.frame => self.open(),
            Some((_, ClickTarget::Frame(path))) => {
                self.zoom = self.zoom.min(path.len());
                self.frame = path;
            }
            Some((area, ClickTarget::Chart)) => {
                let Some(span) = self.picture.as_ref().map(|picture| &picture.timeline.span) else { return };
                let share = (f64::from(mouse.column - area.x) + 0.5) / f64::from(area.width);
                self.requests
                    .push(Request::GoToPlace(span.start + ((span.end - span.start) as f64 * share) as u64));
            }
            None => {}
        }
    }
}

fn edit(text: &mut String, key: KeyCode) {
    match key {
        Char(character) if !character.is_control() => text.push(character),
        Backspace => _ = text.pop(),
        _ => {}
    }
}

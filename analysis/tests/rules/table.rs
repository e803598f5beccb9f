//! Small jobs, each with the one answer that it must get.

use std::collections::VecDeque;

use gpuleak_analysis::{Doubt, HeldBy, Kind, Outcome, Reason};
use gpuleak_format::{Ending, Fact, Root};

use crate::job::{Held, Job, Judged, MIB};
use crate::model::Model;

const STEPS: u64 = 40;
const BATCH: u64 = 4 * MIB;
/// The line that a fault's blocks come from.
const SITE: u32 = 99;

type Program = fn(&mut Job, &mut Model);

fn run(program: Program) -> Judged {
    let mut job = Job::new();
    let mut model = Model::new(&mut job, &[8 * MIB; 4]);
    program(&mut job, &mut model);
    job.judge()
}

/// A training loop that does something more after each step.
fn train(job: &mut Job, model: &mut Model, mut more: impl FnMut(&mut Job, u64)) {
    job.repeat(10, STEPS, |job, step| {
        model.train(job, 11, BATCH);
        more(job, step);
    });
}

fn keep(job: &mut Job, model: &mut Model, held: Held) {
    train(job, model, |job, _| _ = job.alloc(SITE, 2 * MIB, held));
}

fn reasons_at_site(judged: &Judged) -> Vec<Reason> {
    let dismissed = judged.judgement.dismissed.iter().map(|(_, dismissal)| dismissal);
    dismissed.filter(|found| judged.line(found.site) == Some(SITE)).map(|found| found.reason).collect()
}

struct Faulty {
    name: &'static str,
    program: Program,
    outcome: Outcome,
    kind: Kind,
    /// The variable that the first holder starts at.
    variable: Option<&'static str>,
    mib: u64,
}

const fn leak(
    name: &'static str,
    kind: Kind,
    variable: Option<&'static str>,
    mib: u64,
    program: Program,
) -> Faulty {
    Faulty { name, program, outcome: Outcome::Leak, kind, variable, mib }
}

const fn waste(
    name: &'static str,
    kind: Kind,
    variable: Option<&'static str>,
    mib: u64,
    program: Program,
) -> Faulty {
    Faulty { name, program, outcome: Outcome::Waste, kind, variable, mib }
}

const fn fatal(
    name: &'static str,
    kind: Kind,
    variable: Option<&'static str>,
    mib: u64,
    program: Program,
) -> Faulty {
    Faulty { name, program, outcome: Outcome::OutOfMemory, kind, variable, mib }
}

const FAULTY: &[Faulty] = &[
    leak("a list", Kind::Growth, Some("kept"), 80, |job, model| keep(job, model, Held::List("kept"))),
    leak("graphs", Kind::RetainedGraph, Some("losses"), 80, |job, model| {
        keep(job, model, Held::Graphs("losses"))
    }),
    leak("dead cycles", Kind::Cycle, None, 80, |job, model| keep(job, model, Held::Garbage)),
    leak("no Python path", Kind::HeldNatively, None, 80, |job, model| keep(job, model, Held::NoPath)),
    leak("a limit beyond the card", Kind::Growth, Some("replay"), 80, |job, model| {
        keep(job, model, Held::Deque("replay", 1_000_000))
    }),
    leak("no scans", Kind::Growth, None, 80, |job, model| {
        job.has_scans = false;
        keep(job, model, Held::List("kept"));
    }),
    leak("a new stack each time", Kind::Growth, Some("kept"), 80, |job, model| {
        train(job, model, |job, step| {
            _ = job.call(1000 + step as u32, "record", |job| job.alloc(SITE, 2 * MIB, Held::List("kept")))
        });
    }),
    leak("every tenth step", Kind::Growth, Some("kept"), 32, |job, model| {
        train(job, model, |job, step| {
            _ = (step % 10 == 9).then(|| job.alloc(SITE, 8 * MIB, Held::List("kept")))
        });
    }),
    leak("a tensor that gets longer", Kind::Growth, Some("all"), 80, |job, model| {
        let mut all = None;
        train(job, model, |job, step| {
            let longer = job.alloc(SITE, (step + 1) * 2 * MIB, Held::Variable("all"));
            job.free(all.replace(longer));
        });
    }),
    leak("a tensor that gets longer for long", Kind::Growth, Some("all"), 1500, |job, model| {
        let mut all = None;
        job.repeat(10, 1500, |job, step| {
            model.train(job, 11, BATCH);
            let longer = job.alloc(SITE, (step + 1) * MIB, Held::Variable("all"));
            job.free(all.replace(longer));
        });
    }),
    leak("a list that is copied whole", Kind::Growth, Some("all"), 80, |job, model| {
        let mut all = Vec::new();
        train(job, model, |job, step| {
            let copies = (0..=step).map(|_| job.alloc(SITE, 2 * MIB, Held::List("all"))).collect();
            job.free(std::mem::replace(&mut all, copies));
        });
    }),
    waste("a dead variable", Kind::Stale, Some("teacher"), 64, |job, model| {
        job.alloc(SITE, 64 * MIB, Held::DeadVariable("teacher"));
        train(job, model, |_, _| {});
    }),
    waste("a checkpoint in each epoch", Kind::Stale, Some("checkpoint"), 64, |job, model| {
        job.repeat(5, 4, |job, _| {
            let load = ("torch/serialization.py", "load");
            let checkpoint = job.alloc_in(SITE, load, 64 * MIB, Held::DeadVariable("checkpoint"));
            train(job, model, |_, _| {});
            job.free([checkpoint]);
        });
    }),
    waste("two dead variables", Kind::Stale, Some("teacher"), 96, |job, model| {
        job.alloc(SITE, 64 * MIB, Held::DeadVariable("teacher"));
        job.alloc(5, 32 * MIB, Held::DeadVariable("encoder"));
        train(job, model, |_, _| {});
    }),
    waste("cycles that are collected now and then", Kind::Cycle, None, 80, |job, model| {
        let mut garbage = Vec::new();
        train(job, model, |job, step| {
            if step % 10 == 0 {
                job.free(garbage.drain(..));
            }
            garbage.push(job.alloc(SITE, 8 * MIB, Held::Garbage));
        });
    }),
    waste("a stray onto GPU 0", Kind::WrongDevice, Some("scratch"), 48, |job, model| {
        job.free(model.weights.clone());
        job.alloc(SITE, 48 * MIB, Held::Variable("scratch"));
        job.device = 1;
        let mut model = Model::new(job, &[8 * MIB; 4]);
        train(job, &mut model, |_, _| {});
    }),
    fatal("predictions that pile up", Kind::Growth, Some("predictions"), 400, |job, model| {
        job.repeat(10, STEPS, |job, _| {
            model.infer(job, 11, BATCH);
            job.alloc(SITE, 10 * MIB, Held::List("predictions"));
        });
        job.fail(20, 400 * MIB, 0);
    }),
    fatal("one request too large", Kind::Oom, None, 4000, |job, _| job.fail(SITE, 4000 * MIB, 0)),
    fatal("free pieces that are too few", Kind::Oom, None, 400, |job, _| job.fail(SITE, 400 * MIB, 50 * MIB)),
    fatal("free pieces that would do", Kind::Fragmentation, Some("model"), 600, |job, _| {
        job.fail(SITE, 400 * MIB, 150 * MIB)
    }),
];

#[test]
fn each_fault_is_one_finding() {
    for faulty in FAULTY {
        let judged = run(faulty.program);
        let faults = judged.faults();
        let summary = Vec::from_iter(faults.iter().map(|found| {
            let variable = found.holders.first().and_then(HeldBy::path).and_then(|path| match &path.root {
                Root::Local { name, .. } => Some(name.as_str()),
                _ => None,
            });
            (found.kind, judged.line(found.site()), variable, found.bytes / MIB)
        }));
        let expected = vec![(faulty.kind, Some(SITE), faulty.variable, faulty.mib)];
        assert_eq!((judged.outcome, summary), (faulty.outcome, expected), "{}", faulty.name);
        assert!(!faults[0].fixes.is_empty(), "{} has no fix", faulty.name);
        if !faults[0].is_failure() {
            assert_eq!(reasons_at_site(&judged), [], "{} is dismissed too", faulty.name);
        }
    }
}

#[test]
fn a_forgotten_optimizer_is_the_cause_of_a_failure() {
    let judged = run(|job, model| {
        train(job, model, |_, _| {});
        job.hold(&model.optimizer_state, Held::DeadOptimizer);
        job.fail(20, 48 * MIB, 0);
    });
    let first = judged.faults()[0];
    assert_eq!((first.kind, first.bytes, first.caused_failure), (Kind::Stale, 64 * MIB, true));
    assert_eq!(judged.outcome, Outcome::OutOfMemory);
}

#[test]
fn a_reserve_is_charged_to_the_line_that_it_grew_for() {
    let judged = run(|job, model| {
        train(job, model, |job, step| {
            job.reserve((200 + step * 100) * MIB);
            let buffer = job.alloc(SITE, BATCH, Held::Variable("buffer"));
            job.free([buffer]);
        });
    });
    assert_eq!(judged.line(judged.faults()[0].site()), Some(SITE));
}

#[test]
fn a_reserve_is_waste_only_far_above_what_is_live() {
    let ordinary = run(|job, model| train(job, model, |job, step| job.reserve((200 + step * 4) * MIB)));
    assert_eq!(ordinary.outcome, Outcome::Clean);
    let climbing = run(|job, model| train(job, model, |job, step| job.reserve((200 + step * 100) * MIB)));
    assert_eq!(Vec::from_iter(climbing.faults().iter().map(|found| found.kind)), [Kind::Fragmentation]);
}

type Healthy = (&'static str, fn(Reason) -> bool, Program);

const HEALTHY: &[Healthy] = &[
    (
        "weights that are converted",
        |reason| reason == Reason::Replacement,
        |job, model| {
            let old = Vec::from_iter((0..20).map(|_| job.alloc(3, 8 * MIB, Held::List("experts"))));
            job.repeat(5, 20, |job, index| {
                job.alloc(SITE, 8 * MIB, Held::List("experts"));
                job.free([old[index as usize]]);
            });
            train(job, model, |_, _| {});
        },
    ),
    (
        "a list that is emptied",
        |reason| matches!(reason, Reason::Emptied { .. }),
        |job, model| {
            let mut window = Vec::new();
            train(job, model, |job, _| {
                window.push(job.alloc(SITE, 4 * MIB, Held::List("window")));
                if window.len() == 8 {
                    job.free(window.drain(..));
                }
            });
        },
    ),
    (
        "a cache that fills",
        |reason| matches!(reason, Reason::LevelledOff { .. }),
        |job, model| {
            let mut cache = VecDeque::new();
            train(job, model, |job, _| {
                cache.push_back(job.alloc(SITE, 4 * MIB, Held::List("cache")));
                job.free((cache.len() > 8).then(|| cache.pop_front()).flatten());
            });
        },
    ),
    (
        "a deque below its limit",
        |reason| reason == Reason::Bounded { entries: 100 },
        |job, model| keep(job, model, Held::Deque("recent", 100)),
    ),
    (
        "a dataset that is loaded first",
        |reason| reason == Reason::Setup,
        |job, model| {
            job.repeat(5, 20, |job, _| _ = job.alloc(SITE, 4 * MIB, Held::List("dataset")));
            train(job, model, |_, _| {});
        },
    ),
    (
        "a large buffer in use",
        |reason| reason == Reason::InUse,
        |job, model| {
            job.alloc(SITE, 64 * MIB, Held::Variable("table"));
            train(job, model, |_, _| {});
        },
    ),
];

#[test]
fn what_looks_like_a_fault_is_dismissed_with_its_reason() {
    for (name, is_right, program) in HEALTHY {
        let judged = run(*program);
        let reasons = reasons_at_site(&judged);
        assert!(matches!(reasons[..], [reason] if is_right(reason)), "{name}: {reasons:?}");
        assert_eq!(judged.outcome, Outcome::Clean, "{name}");
    }
}

/// In so short a run, the allocations within one call look like a loop of their own.
fn assert_are_temporaries(in_each_step: fn(&mut Job)) {
    let mut job = Job::new();
    let mut model = Model::new(&mut job, &[8 * MIB; 4]);
    job.repeat(10, 2, |job, _| {
        in_each_step(job);
        model.train(job, 11, BATCH);
    });
    assert_eq!(reasons_at_site(&job.judge()), [Reason::Temporary]);
}

#[test]
fn an_optimizers_temporaries_are_not_called_its_state() {
    assert_are_temporaries(|job| {
        let adam = ("torch/optim/adam.py", "_multi_tensor_adam");
        let roots = Vec::from_iter((0..20).map(|_| job.alloc_in(SITE, adam, BATCH, Held::NoPath)));
        job.free(roots);
    });
}

#[test]
fn a_backwards_temporaries_are_not_called_lazy_initialization() {
    assert_are_temporaries(|job| {
        let backward = ("torch/autograd/__init__.py", "backward");
        let mut waiting = Vec::new();
        for node in 0..20 {
            let gradient = job.alloc_in(SITE, backward, 16 * MIB, Held::NoPath);
            if [1, 2, 3, 18].contains(&node) {
                waiting.push(gradient);
            } else {
                job.free([gradient]);
            }
        }
        job.free(waiting);
    });
}

const INCONCLUSIVE: &[(Doubt, Program)] = &[
    (Doubt::TooFewIterations, |job, model| model.train(job, 11, BATCH)),
    (Doubt::FailedEarly { iterations: 4 }, |job, model| {
        job.repeat(10, 4, |job, _| model.train(job, 11, BATCH));
        job.state(Fact::Ended(Ending::Status(1)));
    }),
    (Doubt::NoScans, |job, model| {
        job.has_scans = false;
        train(job, model, |_, _| {});
    }),
];

#[test]
fn thin_evidence_is_not_called_clean() {
    for (doubt, program) in INCONCLUSIVE {
        let judged = run(*program);
        assert_eq!((judged.outcome, &judged.judgement.doubts[0][..]), (Outcome::Inconclusive, &[*doubt][..]));
    }
}

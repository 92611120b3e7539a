#include "server/schedule/admission.h"

#include "base/numeric.h"

#define LONGEST_WAIT_NS UINT64_C(5000000000)

enum {
    /* A body keeps its promise while this share of it comes in each period. */
    PACE_SHARE = 8,
    PACE_NS = 500000000,
    /* A body of unknown size is taken for this share of the budget. */
    UNKNOWN_SHARE = 32,
    /* What has come of those that wait may take this share of the budget. */
    WAITING_SHARE = 8,
    WAITING_BODY_BYTES = 2 * TD_EARNEST_BYTES,
};

void td_admission_init(td_admission *self, const td_budget *budget, void (*wake)(td_ticket *)) {
    *self = (td_admission){.budget = budget, .wake = wake};
    TAILQ_INIT(&self->waiting);
    TAILQ_INIT(&self->arriving);
}

bool td_admission_is_full(const td_admission *self) {
    return self->waiting_count > self->budget->limit / WAITING_SHARE / WAITING_BODY_BYTES;
}

static size_t size_of(const td_admission *self, const td_ticket *ticket) {
    return ticket->size ? ticket->size : self->budget->limit / UNKNOWN_SHARE;
}

/* One that asked for the whole budget would never get in beside others. */
static size_t need_of(const td_admission *self, const td_ticket *ticket) {
    size_t size = size_of(self, ticket), most = TD_MAX(size, self->budget->limit / 2);
    return size > most / ticket->expansion ? most : size * ticket->expansion;
}

/* With no promise out there is nothing to wait for, and the budget decides. */
static bool fits(const td_admission *self, const td_ticket *ticket) {
    size_t limit = self->budget->limit;
    size_t taken = TD_MAX(self->promised, self->budget->used + self->promised_to_arriving);
    return !self->promised || (taken <= limit && need_of(self, ticket) <= limit - taken);
}

static void set_pace(const td_admission *self, td_ticket *ticket, uint64_t now_ns) {
    ticket->due_bytes = ticket->arrived + size_of(self, ticket) / PACE_SHARE;
    ticket->due_ns = now_ns + PACE_NS;
}

/* Takes back the ticket's place and promise, and gives it those of `state`. */
static void move(td_admission *self, td_ticket *ticket, td_ticket_state state) {
    if (ticket->state == TD_TICKET_WAITING) {
        TAILQ_REMOVE(&self->waiting, ticket, link);
        self->waiting_count--;
    } else if (ticket->state == TD_TICKET_ARRIVING) {
        TAILQ_REMOVE(&self->arriving, ticket, link);
        self->promised_to_arriving -= ticket->promised;
    }
    self->promised -= ticket->promised;
    bool has_promise = state == TD_TICKET_ARRIVING || state == TD_TICKET_COMPLETE;
    self->promised += ticket->promised = has_promise ? need_of(self, ticket) : 0;
    ticket->state = state;
    if (state == TD_TICKET_WAITING) {
        TAILQ_INSERT_TAIL(&self->waiting, ticket, link);
        self->waiting_count++;
    } else if (state == TD_TICKET_ARRIVING) {
        TAILQ_INSERT_TAIL(&self->arriving, ticket, link);
        self->promised_to_arriving += ticket->promised;
    }
}

static void admit(td_admission *self, td_ticket *ticket, uint64_t now_ns) {
    move(self, ticket, TD_TICKET_ARRIVING);
    set_pace(self, ticket, now_ns);
}

void td_admission_ask(td_admission *self, td_ticket *ticket, uint64_t now_ns) {
    if (self->needs_review) /* Those that came before have the first choice. */
        td_admission_review(self, now_ns);
    ticket->due_ns = now_ns + LONGEST_WAIT_NS;
    if (fits(self, ticket))
        admit(self, ticket, now_ns);
    else
        move(self, ticket, td_admission_is_full(self) ? TD_TICKET_REFUSED : TD_TICKET_WAITING);
}

void td_admission_complete(td_admission *self, td_ticket *ticket) {
    if (ticket->state != TD_TICKET_ARRIVING)
        return;
    ticket->size = ticket->arrived;
    move(self, ticket, TD_TICKET_COMPLETE);
    self->needs_review = self->waiting_count > 0;
}

void td_admission_leave(td_admission *self, td_ticket *ticket) {
    if (ticket->state == TD_TICKET_UNUSED)
        return;
    move(self, ticket, TD_TICKET_SPENT);
    self->needs_review = self->waiting_count > 0;
}

void td_admission_review(td_admission *self, uint64_t now_ns) {
    self->needs_review = false;
    for (td_ticket *ticket = TAILQ_FIRST(&self->arriving), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (ticket->arrived >= ticket->due_bytes)
            set_pace(self, ticket, now_ns);
        else if (now_ns >= ticket->due_ns)
            move(self, ticket, TD_TICKET_SPENT);
    }
    for (td_ticket *ticket = TAILQ_FIRST(&self->waiting), *next; ticket; ticket = next) {
        next = TAILQ_NEXT(ticket, link);
        if (fits(self, ticket))
            admit(self, ticket, now_ns);
        else if (now_ns >= ticket->due_ns)
            move(self, ticket, TD_TICKET_REFUSED);
        else
            continue;
        self->wake(ticket);
    }
}

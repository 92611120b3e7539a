/* Which large bodies may be read now. Each is promised room for all that its request will need, and
 * those that do not fit wait unread, so that half-read bodies cannot crowd each other out. A
 * promise only keeps others waiting: the bytes are still held in the budget as they come. It knows
 * no transport and no clock. One thread. */
#ifndef TD_SERVER_SCHEDULE_ADMISSION_H
#define TD_SERVER_SCHEDULE_ADMISSION_H

#include <stdint.h>
#include <sys/queue.h>

#include "server/schedule/budget.h"

enum {
    /* A smaller body needs no ticket. */
    TD_LARGE_BODY_BYTES = 64 << 10,
    /* A body asks once this much of it has come, since a length is cheap to declare. */
    TD_EARNEST_BYTES = 16 << 10,
};

typedef enum td_ticket_state {
    TD_TICKET_UNUSED,
    TD_TICKET_WAITING,
    TD_TICKET_ARRIVING,
    TD_TICKET_COMPLETE,
    TD_TICKET_SPENT, /* It has no promise, or no longer; its body may still be read. */
    TD_TICKET_REFUSED,
} td_ticket_state;

/* One request's. A zeroed struct is unused. */
typedef struct td_ticket {
    size_t size;      /* Of the body; 0 if that is not known. */
    size_t expansion; /* The request will need about this many times that. */
    size_t arrived;   /* The owner keeps this up to date. */

    td_ticket_state state;
    size_t promised, due_bytes; /* It keeps its promise if that much has arrived by `due_ns`. */
    uint64_t due_ns;
    TAILQ_ENTRY(td_ticket) link;
} td_ticket;

typedef struct td_admission {
    const td_budget *budget;
    void (*wake)(td_ticket *ticket); /* Its wait is over: it is arriving, or refused. */
    TAILQ_HEAD(, td_ticket) waiting, arriving;
    size_t waiting_count, promised, promised_to_arriving;
    bool needs_review; /* Room may have come for one that waits. */
} td_admission;

void td_admission_init(td_admission *admission, const td_budget *budget,
                       void (*wake)(td_ticket *ticket));

/* Whether one more would be refused rather than left to wait. */
bool td_admission_is_full(const td_admission *admission);

/* Leaves the ticket arriving, waiting or refused. */
void td_admission_ask(td_admission *admission, td_ticket *ticket, uint64_t now_ns);
/* These two take a ticket in any state: its body is all in; its request needs no more memory. */
void td_admission_complete(td_admission *admission, td_ticket *ticket);
void td_admission_leave(td_admission *admission, td_ticket *ticket);

/* Takes their promises from slow bodies, and wakes those that fit or have waited too long. Call it
 * when it is needed, and several times a second. */
void td_admission_review(td_admission *admission, uint64_t now_ns);

#endif

/* A model's statistics in Triton's terms, which its route and the metrics share. */
#ifndef TD_SERVER_ROUTES_REPORT_H
#define TD_SERVER_ROUTES_REPORT_H

#include "api/v2/documents.h"
#include "server/observe/statistics.h"

/* Fills in all but the name and version. False when memory is short. */
bool td_statistics_report(const td_statistics *statistics, td_pool *pool,
                          td_model_statistics *report);

#endif

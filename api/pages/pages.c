#include "api/pages/pages.h"

#include "base/embed.h"

TD_EMBED(td_openapi_json, "api/pages/openapi.json");
TD_EMBED(td_console_html, "api/pages/console.html");

void td_describe_openapi(td_reply *reply) {
    td_reply_static(reply, TD_JSON_TYPE, td_openapi_json, td_openapi_json_size);
}

void td_describe_console(td_reply *reply) {
    td_reply_static(reply, "text/html; charset=utf-8", td_console_html, td_console_html_size);
    td_reply_header(reply, "Content-Security-Policy",
                    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
                    "img-src blob: data:; media-src blob:; connect-src 'self'; "
                    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'");
}

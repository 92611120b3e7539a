/* A certificate chain and its key. Each connection holds the one that it began with, so that a
 * reload can replace the server's. The loop's thread only. */
#ifndef TD_SERVER_TRANSPORT_TLS_H
#define TD_SERVER_TRANSPORT_TLS_H

#include <gnutls/gnutls.h>

#include "base/error.h"
#include "base/memory.h"

#define TD_TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

typedef struct td_certificate {
    char *chain, *key; /* As PEM. */
    gnutls_certificate_credentials_t credentials;
    size_t references;
    td_pool pool;
} td_certificate;

/* Fails unless the key is the certificate's. The caller gets the first reference. */
td_status td_certificate_load(const char *chain_path, const char *key_path,
                              td_certificate **certificate, td_error *error);
/* Has a session present it, before its handshake. Returns a new reference. */
td_certificate *td_certificate_present(td_certificate *certificate, gnutls_session_t session);
/* NULL will do. */
void td_certificate_release(td_certificate *certificate);

#endif

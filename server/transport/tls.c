#include "server/transport/tls.h"

#include <stdlib.h>

#include "base/file.h"

enum { MAX_PEM_BYTES = 1 << 20 };

static td_status read_pair(td_certificate *self, const char *chain_path, const char *key_path,
                           td_error *error) {
    size_t chain_size, key_size;
    TD_TRY(td_file_read(chain_path, MAX_PEM_BYTES, &self->pool, &self->chain, &chain_size, error));
    TD_TRY(td_file_read(key_path, MAX_PEM_BYTES, &self->pool, &self->key, &key_size, error));
    if (gnutls_certificate_allocate_credentials(&self->credentials) < 0)
        return td_fail_memory(error);
    gnutls_datum_t chain = {(unsigned char *)self->chain, (unsigned)chain_size};
    gnutls_datum_t key = {(unsigned char *)self->key, (unsigned)key_size};
    int code =
        gnutls_certificate_set_x509_key_mem(self->credentials, &chain, &key, GNUTLS_X509_FMT_PEM);
    if (code >= 0)
        return TD_OK;
    return td_fail(error, TD_INVALID,
                   "cannot serve TLS: %s and %s must be a PEM certificate and its unencrypted "
                   "private key: %s",
                   chain_path, key_path, gnutls_strerror(code));
}

td_status td_certificate_load(const char *chain_path, const char *key_path,
                              td_certificate **certificate, td_error *error) {
    td_certificate *self = calloc(1, sizeof *self);
    if (!self)
        return td_fail_memory(error);
    self->references = 1;
    td_status status = read_pair(self, chain_path, key_path, error);
    if (status == TD_OK)
        *certificate = self;
    else
        td_certificate_release(self);
    return status;
}

td_certificate *td_certificate_present(td_certificate *self, gnutls_session_t session) {
    /* If this fails for want of memory, so does the handshake. */
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, self->credentials);
    self->references++;
    return self;
}

void td_certificate_release(td_certificate *self) {
    if (!self || --self->references)
        return;
    if (self->credentials)
        gnutls_certificate_free_credentials(self->credentials);
    td_pool_clear(&self->pool);
    free(self);
}
